"""Mutations of file content for fuzzing, each drawn from a ``random.Random``."""

import io
import json
import re

import h5py
import numpy as np

TOKENS = [
    *("", " ", '"', "'", ",", ";", "\t", "\n", "\r", "\0", "é", "٣", "²", "\ufeff", "<", "&", "=1"),
    *("0", "1", "-1", "0.5", "1,5", "1.234", "1e-320", "1e12", "1e308", "1e999", "nan", "inf"),
    *("9" * 19, "9" * 5000, "12:61", "00:00:01", "2024-02-30", "9999-12-31 23:59", "null", "[]"),
    *("start", "end", "label", "time", "frame", "x", "coords", "START", "STOP", "background"),
]
VALUES = [None, True, 0, -1, 0.5, 10**12, 10**30, 1e308, 1e-320, "", "x", "\ud800", "../x", [], {}]
VALUES += [[[]], [0], ["x"], {"x": None}, "a\0b"]


def corrupt_bytes(content, random):
    index, length = (
        random.randrange(len(content) + 1),
        random.choice([0, 1, 1, 4, 64, len(content)]),
    )
    patch = random.choice([b"", b"\xff" * length, b"\0" * length, random.randbytes(min(length, 8))])
    return content[:index] + patch + content[index + length :]


def corrupt_tokens(content, random):
    parts = re.split(r"([\w.:-]+)", content.decode(errors="replace"))
    index, token = (
        random.randrange(len(parts)),
        random.choice([*TOKENS, *random.choices(parts, k=9)]),
    )
    old, parts[index] = parts[index], token
    if random.random() < 0.25 and len(token) < 100:
        parts = [token if part == old else part for part in parts]
    return "".join(parts).encode()


def corrupt_lines(content, random):
    lines = content.splitlines(keepends=True) or [b""]
    start, end = sorted(random.choices(range(len(lines) + 1), k=2))
    replacement = random.choice([[], lines[start:end] * 2, lines[start:end][::-1]])
    return b"".join([*lines[:start], *replacement, *lines[end:]])


def corrupt_json(content, random):
    """Replace or remove one value of the first line."""
    first, _, rest = content.partition(b"\n")
    root, locations = [json.loads(first)], []
    containers = [root]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            locations.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    container, key = random.choice(locations)
    container[key] = random.choice(VALUES)
    if container is not root and random.random() < 0.15:
        del container[key]
    return json.dumps(root[0]).encode() + b"\n" + rest


def _corrupt_array(values, random):
    flat = values.ravel()
    candidates = [flat, flat[:0], values.T, values[None], np.zeros(()), np.array([b"x"]), flat[:1]]
    if values.ndim:
        candidates += [values[1:], values[::-1]]
    if values.dtype.kind in "fiu":
        candidates += [
            values * 1j,
            values > 0,
            values.astype("S8"),
            -values,
            values.astype(np.uint8),
        ]
        candidates += [np.full(values.shape, value) for value in (0, np.nan, np.inf, 1e300, 2**62)]
    return random.choice(candidates)


def corrupt_npz(content, random):
    arrays, stream = dict(np.load(io.BytesIO(content))), io.BytesIO()
    name = random.choice(sorted(arrays))
    old = arrays.pop(name)
    if name == "about" and random.random() < 0.8:
        arrays[name] = corrupt_json(str(old).encode(), random).decode()
    elif random.random() < 0.9:
        arrays[name] = _corrupt_array(old, random)
    np.savez(stream, **arrays)
    return stream.getvalue()


def corrupt_hdf5(content, random):
    stream, names = io.BytesIO(content), []
    with h5py.File(stream, "r+") as file:
        file.visit(names.append)
        node = file[name := random.choice(names)]
        if isinstance(node, h5py.Group) or random.random() < 0.2:
            key = random.choice([*node.attrs, "dims"])
            node.attrs[key] = random.choice([0, -1, 10**12, "x", "[]", "[[]]", "[" * 9999, [1, 2]])
        else:
            old = file.pop(name)[...]
            if random.random() < 0.15:
                file.create_dataset(
                    name, [random.choice([n, 10**9]) for n in old.shape], "f8", chunks=True
                )
            elif random.random() < 0.9:
                file[name] = _corrupt_array(old if old.dtype != object else old.astype("S"), random)
    return stream.getvalue()


def corrupt_file(content, random):
    if content.startswith(b"\x89HDF"):
        return corrupt_hdf5(content, random)
    if content.startswith(b"PK") and b".npy" in content and random.random() < 0.7:
        return corrupt_npz(content, random)
    if content.startswith((b"PK", b"PAR1", b"\x1f\x8b")):
        return corrupt_bytes(content, random)
    if content.startswith(b"\x93NUMPY"):
        head = corrupt_tokens(content[10:128], random)
        return random.choice(
            [corrupt_bytes(content, random), content[:10] + head.ljust(118)[:118] + content[128:]]
        )
    if content.startswith((b'{"', b"[{")) and random.random() < 0.8:
        return corrupt_json(content, random)
    for _ in range(random.choice([1, 1, 2, 4])):
        content = random.choice([corrupt_tokens] * 4 + [corrupt_lines, corrupt_bytes])(
            content, random
        )
    return content

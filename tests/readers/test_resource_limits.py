"""Small files with large declared sizes are read or rejected within memory and CPU limits."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

PROGRAM = """
import json, resource, sys
from pathlib import Path
import actsure
from actsure.io.annotations.reader import read_annotations
from actsure.storage.corrections import read_decisions
from actsure.storage.results import read_run

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
readers = {
    "labels": read_annotations,
    "recording": lambda path: actsure.extract_features(path, fps=10, channel_axis=1),
    "run": lambda path: read_run(path.parent),
    "corrections": read_decisions,
}
for path in map(Path, sys.argv[1:]):
    try:
        readers[path.stem](path)
        print("read", flush=True)
    except actsure.InputError as error:
        print(json.dumps(str(error)[:2000]), flush=True)
"""
REPEAT_COUNT = 100_000
ENTITIES = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(12))


def write_workbook_with_distant_cell(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["label", "start", "end"] * (path.stem == "labels"))
    workbook.active["XFD1048576"] = 1
    workbook.save(path)


def write_parquet_with_null_rows(path):
    with pq.ParquetWriter(path, pa.schema([("label", pa.null())])) as writer:
        for _ in range(5):
            writer.write_table(pa.table({"label": pa.nulls(60_000_000)}), 60_000_000)


def write_unallocated_tracks(path):
    with h5py.File(path, "w") as file:
        file["node_names"], file["track_names"] = [b"a", b"b"], [b"t"]
        file.create_dataset("tracks", (1, 2, 2, 10**11), "f8", chunks=True)


def build_npy_header():
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**3)}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


def write_npz_with_header_only(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("values.npy", build_npy_header())


def build_reference_chain():
    links = (
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a{index + 1}" ANNOTATION_REF="a{index}">'
        "<ANNOTATION_VALUE>x</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for index in range(30_000)
    )
    return (
        '<ANNOTATION_DOCUMENT><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="s" TIME_VALUE="0"/>'
        '<TIME_SLOT TIME_SLOT_ID="e" TIME_VALUE="9"/></TIME_ORDER><TIER TIER_ID="t"><ANNOTATION>'
        '<ALIGNABLE_ANNOTATION ANNOTATION_ID="a0" TIME_SLOT_REF1="s" TIME_SLOT_REF2="e"/>'
        f"</ANNOTATION>{''.join(links)}</TIER></ANNOTATION_DOCUMENT>"
    )


# (file name, whose stem selects the reader; content or writer; expected output substring)
CASES = [
    ("labels.json", "[" * REPEAT_COUNT, "nested too deeply"),
    ("run.json", "[" * REPEAT_COUNT, "damaged"),
    ("corrections.jsonl", "[" * REPEAT_COUNT + "\n", "damaged"),
    ("labels.eaf", f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><a>&e12;</a>', "entities"),
    ("labels.xml", "<annotations>" * REPEAT_COUNT + "</annotations>" * REPEAT_COUNT, "labels.xml"),
    ("labels.eaf", build_reference_chain(), "read"),
    ("labels.gz", gzip.compress(b" " * 2**20) * 600, "limit of 512 MiB"),
    ("labels.csv", f"label,start,end\na,{'9' * REPEAT_COUNT}x,1\n", "not a number"),
    ("labels.txt", f"{'9' * REPEAT_COUNT}x\n" * 3, "read"),
    ("labels.txt", f"<{' ' * REPEAT_COUNT}\n{'<a>' * REPEAT_COUNT}\n", "read"),
    ("labels.csv", f"label,start,end\n{'x' * 200_000},0,1\n", "field limit"),
    (
        "labels.csv",
        "label,start,end" + ",x" * REPEAT_COUNT + "\n" + "a,0,1\n" * REPEAT_COUNT,
        "limit of",
    ),
    ("labels.txt", "1-1000000000000 a\n", "read"),
    ("labels.xlsx", write_workbook_with_distant_cell, "too large"),
    ("labels.parquet", write_parquet_with_null_rows, "limit of"),
    ("recording.xlsx", write_workbook_with_distant_cell, "limit of"),
    ("recording.parquet", write_parquet_with_null_rows, "limit of"),
    ("recording.csv", "time" + ",x" * REPEAT_COUNT + "\n" + "1,2\n" * REPEAT_COUNT, "limit of"),
    ("recording.csv", "time,x\n0,1\n0.1,2\n0.2,2\n1e9,3\n", "time jumps"),
    ("recording.csv", f"time,x{' ' * REPEAT_COUNT}x\n0,1\n0.1,2\n", "read"),
    ("recording.csv", "track,frame_idx,a.x,a.y\nt,1e12,1,1\n", "far beyond"),
    ("recording.csv", f"track,frame_idx,a{' ' * REPEAT_COUNT}b\nt,1,1\n", "no columns such as"),
    ("recording.h5", write_unallocated_tracks, "limit of"),
    ("recording.npy", build_npy_header(), "truncated"),
    ("recording.npz", write_npz_with_header_only, "recording.npz"),
]


def write_cases(directory):
    paths = [directory / str(index) / case[0] for index, case in enumerate(CASES)]
    for path, (_, content, _) in zip(paths, CASES, strict=True):
        path.parent.mkdir()
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return paths


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_readers_stay_within_resource_limits(tmp_path):
    command = [sys.executable, "-c", PROGRAM, *write_cases(tmp_path)]
    process = subprocess.run(command, capture_output=True, text=True)
    outputs = process.stdout.splitlines()
    assert process.returncode == 0, (CASES[len(outputs)][0], len(outputs), process.stderr[-2000:])
    for output, (name, _, expected) in zip(outputs, CASES, strict=True):
        assert output == "read" if expected == "read" else expected in json.loads(output), name

"""Locating and downloading an encoder's files, and pinning them in a recipe."""

import errno
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import constants, errors, snapshot_download

from actsure.core.dataset import InputFormat
from actsure.core.features import FeatureRecipe
from actsure.errors import InputError, log_note, suggest_name
from actsure.io.files import check_file
from actsure.modalities.cache import compute_file_hash, hash_json

QUICK = "quick"

PROCESSOR_FILES = (
    "video_preprocessor_config.json",
    "preprocessor_config.json",
    "processor_config.json",
)
_MODEL_FILES = (
    *PROCESSOR_FILES,
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
)
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?")
_LOCATION_KEYS = ("encoder", "revision", "sha256", "snapshot_sha256")
_WEIGHTS_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".tar")
_FILE_SYSTEM_ERRNOS = (
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC),
    *(errno.EDQUOT, errno.ENOTDIR, errno.EEXIST),
)


@dataclass(frozen=True)
class EncoderFiles:
    """An encoder on this machine. ``fingerprint`` identifies the content at ``path``.

    ``pixel_overrides`` is a JSON object of ``PixelFormat`` fields that replace the declared ones.
    """

    kind: Literal["quick", "i3d", "transformers"]
    name: str
    path: Path = Path()
    fingerprint: str = ""
    pixel_overrides: str = "{}"


def identify_encoder(encoder: str) -> dict[str, str]:
    """Return a recipe's ``encoder``, with the ``revision`` or ``sha256`` that pins it."""
    if encoder == QUICK:
        return {"encoder": QUICK}
    path = Path(encoder).expanduser()
    if encoder and path.exists():
        digest = _hash_weights(path)
        if path.is_dir() and not _has_processor_file(path):
            log_note(
                f"{path} has no preprocessor_config.json, so ImageNet's scaling of pixels is used."
            )
        return {"encoder": str(path.resolve()), "sha256": digest}
    hub_match = _HUB_NAME.fullmatch(encoder)
    if not hub_match or path.suffix in _WEIGHTS_SUFFIXES:
        raise InputError(
            f"--encoder '{encoder}' is not a file or directory."
            f"{suggest_name(encoder, [QUICK])} Give {QUICK}, a Hugging Face name such as "
            "facebook/dinov2-small, a model's directory or an I3D weights file."
        )
    snapshot = _resolve_snapshot(hub_match[1], hub_match[2])
    return {
        "encoder": hub_match[1],
        "revision": snapshot.name,
        "snapshot_sha256": _hash_weights(snapshot),
    }


def relocate_encoder(input_format: InputFormat, location: str | os.PathLike[str]) -> InputFormat:
    """Return a model's ``input_format`` with its encoder at ``location``, verified by SHA-256."""
    recipe, location = input_format.recipe, os.fspath(location)
    name = recipe.details.get("encoder")
    if location == name:
        return input_format
    if name in (None, QUICK):
        raise InputError(
            f"--encoder {location} does not apply: the model uses no encoder files. Omit it."
        )
    path = Path(location).expanduser()
    if not path.exists():
        raise InputError(f"--encoder {location} does not exist. Give the path of a copy of {name}.")
    expected_digest = _get_digest(recipe.details) or _hash_weights(
        locate_encoder(recipe.details).path
    )
    digest = _hash_weights(path)
    if digest != expected_digest:
        raise InputError(
            f"--encoder {location} has SHA-256 {digest[:12]}, but the model was trained with "
            f"{name}, SHA-256 {expected_digest[:12]}. Give an unchanged copy of those files."
        )
    details = {**_drop_location(recipe.details), "encoder": str(path.resolve()), "sha256": digest}
    return replace(input_format, recipe=replace(recipe, details=details))


def is_same_recipe(first: FeatureRecipe, second: FeatureRecipe) -> bool:
    """Return whether both produce the same features, wherever their encoder's files are stored."""
    digests = _get_digest(first.details), _get_digest(second.details)
    is_same_encoder = (
        digests[0] == digests[1]
        if all(digests)
        else all(
            first.details.get(key) == second.details.get(key) for key in ("encoder", "revision")
        )
    )
    return is_same_encoder and _drop_location(first.details) == _drop_location(second.details)


def _get_digest(details: Mapping[str, Any]) -> str:
    """Return the encoder's SHA-256. Older recipes pin a Hub model by its revision alone."""
    return str(details.get("sha256") or details.get("snapshot_sha256") or "")


def _drop_location(details: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in details.items() if key not in _LOCATION_KEYS}


def locate_encoder(details: Mapping[str, Any]) -> EncoderFiles:
    """Return the files that a recipe's ``details`` pin, downloading them if necessary."""
    name = details["encoder"]
    if name == QUICK:
        return EncoderFiles("quick", name)
    overrides = json.dumps(details.get("pixel_overrides", {}))
    if "sha256" not in details:
        revision = str(details.get("revision"))
        if not (_HUB_NAME.fullmatch(name) and re.fullmatch(r"[0-9a-f]{40}", revision)):
            raise InputError(f"The model has no revision for {name}. Train it again.")
        return EncoderFiles(
            "transformers", name, _resolve_snapshot(name, revision), revision, overrides
        )
    path, digest = Path(name), str(details["sha256"])
    if not path.exists() or _hash_weights(path) != digest:
        raise InputError(
            f"The model's features were made with the encoder at {path}, which "
            f"{'has changed since' if path.exists() else 'does not exist'}. Give the path of "
            f"those weights (SHA-256 {digest[:12]}) with `predict --encoder PATH`, or train again."
        )
    return EncoderFiles("transformers" if path.is_dir() else "i3d", name, path, digest, overrides)


def read_json_object(path: Path) -> dict[str, Any]:
    """Read one of the JSON files of a Hugging Face model."""
    check_file(path)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a JSON object. Download or save it again.") from error


def get_clip_length(config: Mapping[str, Any]) -> int | None:
    """Return a video model's frame count per clip, or None for an image model."""
    config = config.get("vision_config") or config
    return config.get("num_frames") or config.get("frames_per_clip")


def is_image_network(files: EncoderFiles) -> bool:
    return files.kind == "transformers" and not get_clip_length(
        read_json_object(files.path / "config.json")
    )


def _hash_weights(path: Path) -> str:
    if not path.is_dir():
        return compute_file_hash(path)
    _check_model_directory(path, path)
    files = [file for pattern in _MODEL_FILES for file in path.glob(pattern)]
    return hash_json({file.name: compute_file_hash(file) for file in files})


def _check_model_directory(directory: Path, name: object) -> None:
    if not (directory / "config.json").is_file():
        raise InputError(
            f"{name} has no config.json, so it is not a transformers model. "
            "Name a model, or a directory that save_pretrained wrote."
        )
    shards = list(directory.glob("model-*-of-*.safetensors"))
    shard_totals = {shard.stem.rpartition("-")[2].lstrip("0") for shard in shards}
    if not ((directory / "model.safetensors").is_file() or shard_totals == {str(len(shards))}):
        raise InputError(
            f"{name} has no complete safetensors weights, and pickled ones are not loaded because "
            "they can run code. Choose another model, or save this one with save_pretrained."
        )


def _check_snapshot(directory: Path, name: str) -> None:
    """Reject a partial download, which would silently get the default pixel normalisation."""
    _check_model_directory(directory, name)
    if not _has_processor_file(directory):
        raise InputError(
            f"{name} has no preprocessor_config.json to define its pixel normalisation. "
            "Choose another model, or save this one in a directory and name that."
        )


def _has_processor_file(directory: Path) -> bool:
    return any((directory / file).is_file() for file in PROCESSOR_FILES)


def _resolve_snapshot(name: str, revision: str | None) -> Path:
    """Return the model's directory in the Hugging Face cache, downloading it if it is absent."""
    with suppress(InputError):
        if directory := find_cached_snapshot(name, revision, _MODEL_FILES):
            _check_snapshot(directory, name)
            return directory
    directory = download_snapshot(name, revision, _MODEL_FILES)
    try:
        _check_snapshot(directory, name)
    except InputError as error:  # Offline, the client returns a partial snapshot.
        command = format_download_command(name, revision)
        raise InputError(f"{error} If a download was interrupted, run {command}.") from None
    return directory


def find_cached_snapshot(name: str, revision: str | None, patterns: Sequence[str]) -> Path | None:
    """Return the snapshot's directory in the Hugging Face cache, without using the network."""
    with suppress(OSError, ValueError):
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=list(patterns), local_files_only=True
            )
        )
    return None


def download_snapshot(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """Download the files that match ``patterns`` into the Hugging Face cache."""
    if not constants.HF_HUB_OFFLINE:
        log_note(f"Downloading the encoder {name} from huggingface.co. This happens once.")
    try:
        # One connection suffices: a model is one large file and a few small ones.
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=list(patterns), max_workers=1)
        )
    except Exception as error:  # The HTTP client and the Xet backend share no base class.
        raise InputError(
            f"The encoder {name} cannot be downloaded: {_describe_error(error, name, revision)} "
            "To train without a download, use `--encoder quick`."
        ) from error


def format_download_command(name: str, revision: str | None) -> str:
    return f"`hf download {name}" + (f" --revision {revision}`" if revision else "`")


def _describe_error(error: BaseException, name: str, revision: str | None) -> str:
    """Return the cause and the remedy."""
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0
    server_message = getattr(error, "server_message", None) or "no details"
    copy_advice = (
        f"or run {format_download_command(name, revision)} on another machine and copy its cache "
        f"into {constants.HF_HUB_CACHE}."
    )
    match error:
        case errors.GatedRepoError() if status == 401:
            return (
                f"it is gated. Request access at https://huggingface.co/{name}, then run "
                "`hf auth login`."
            )
        case errors.GatedRepoError():
            return (
                f"it is gated, and your account has no approval yet ({server_message}). Request "
                f"access, or check your request, at https://huggingface.co/{name}."
            )
        case errors.RevisionNotFoundError():
            return f"it has no revision {revision}. Check the revision, {copy_advice}"
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "no local directory or accessible model has that name. Check the name; for a "
                "private model, run `hf auth login`."
            )
        case errors.HfHubHTTPError() if status == 401:
            return "the access token is invalid. Correct HF_TOKEN, or run `hf auth login`."
        case errors.HfHubHTTPError():
            is_transient = status == 429 or status >= 500
            advice = "Retry later" if is_transient else "Check your token's permissions and proxy"
            return f"the server returned HTTP {status} ({server_message}). {advice}, {copy_advice}"
        case errors.OfflineModeIsEnabled():
            return f"HF_HUB_OFFLINE is set. Unset it, {copy_advice}"
        case OSError() if error.errno in _FILE_SYSTEM_ERRNOS:
            return (
                f"{error.filename or constants.HF_HUB_CACHE} cannot be written ({error.strerror}). "
                "Set HF_HUB_CACHE to a writable directory with free space."
            )
    return (
        f"the request failed with {type(error).__name__} ({error}). Check the network connection, "
        f"the proxy and the HF_* environment variables, {copy_advice}"
    )

"""The model file: nested dicts of plain values and tensors, in one safetensors file.

docs/reference/model-format.md describes it.
"""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from torch_boost import compat
from torch_boost.io.atomic import FilePath, replacing

FORMAT = "torch_boost"
VERSION = 3
# What reading a damaged state can raise.
DAMAGE = (AttributeError, IndexError, KeyError, OverflowError, RuntimeError, TypeError, ValueError)
_PICKLE_READERS = {".pkl": "pickle", ".ckpt": "EnsembleModule.load_from_checkpoint"}  # by suffix

MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
MAX_HEADER_STATE = 2**24  # a longer JSON text is stored as a tensor, since the header also lists all tensors
STATE_TENSOR = "__state__"


def write_state(path: FilePath, state: dict[str, Any]) -> None:
    """Write `state`, leaving any earlier file intact until the new one is complete."""
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_without_tensors(state, "", tensors))
    metadata = {"format": FORMAT, "format_version": str(VERSION), "checksum": _checksum(text, tensors)}
    if len(text) <= MAX_HEADER_STATE:
        metadata["state"] = text
    else:
        tensors[STATE_TENSOR] = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)

    contents = _serialized(tensors, metadata)
    with replacing(path) as scratch:
        scratch.write_bytes(contents)


def _serialized(tensors: dict[str, Tensor], metadata: dict[str, str]) -> bytes:
    """Return the file's bytes, unless its header would be too long to be read again."""
    too_many = ValueError(
        f"This model has {len(tensors):,} tensors, more than the header of one safetensors file can list. "
        "Use pickle for it, or fit fewer members."
    )
    try:
        contents = safetensors.torch.save(tensors, metadata)
    except safetensors.SafetensorError as error:
        if "too large" in str(error):
            raise too_many from error
        raise
    if int.from_bytes(contents[:8], "little") > MAX_HEADER_BYTES:  # older versions of safetensors write it all the same
        raise too_many
    return contents


def read_state(path: FilePath) -> dict[str, Any]:
    """Return what `write_state` wrote, in the current format, with its tensors on the CPU."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at '{path}'.")
    metadata, tensors = _read_safetensors(path)

    text = metadata.get("state", "")
    if STATE_TENSOR in tensors:
        text = tensors.pop(STATE_TENSOR).flatten().view(torch.uint8).numpy().tobytes().decode("ascii", "replace")
    if metadata.get("checksum") != _checksum(text, tensors):
        raise ValueError(f"'{path}' is damaged: its contents do not match its checksum.")

    try:
        return compat.upgraded(_with_tensors(text, tensors), int(metadata["format_version"]))
    except DAMAGE as error:
        raise ValueError(f"'{path}' is damaged: {error!r}.") from error


def check_version(version: int, holder: str, known: int = VERSION) -> None:
    """Raise if `holder`, which begins a sentence, has a version that only a later release can read."""
    if version > known:
        raise ValueError(f"{holder} {version}, which is newer than this release reads ({known}). Upgrade torch_boost.")


def current(state: Any, version: int | None, holder: str = "The pickle has format version") -> Any:
    """Return `state`, which has this format version, in the current format."""
    check_version(version or 0, holder)
    return compat.upgraded(state, version)


def _read_safetensors(path: FilePath) -> tuple[dict[str, str], dict[str, Tensor]]:
    """Return a model file's metadata and tensors."""
    try:
        with safetensors.safe_open(os.fspath(path), framework="pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}  # a copy, in case the file changes
    except safetensors.SafetensorError as error:
        if reader := _PICKLE_READERS.get(Path(path).suffix):
            raise ValueError(f"'{path}' is not a model file. If you trust it, open it with {reader}.") from error
        raise ValueError(f"'{path}' is not a model file, or is damaged or truncated: {error}") from error
    return metadata, tensors


def _check_format(path: FilePath, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"'{path}' is a safetensors file, but not a torch_boost model.")
    version = metadata.get("format_version", "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError(f"'{path}' is damaged: its format version is {version!r}.")
    check_version(int(version), f"'{path}' has format version")


def _without_tensors(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """Return `value` with a reference in place of each tensor, which is added to `tensors` under its path."""
    if isinstance(value, Tensor):
        tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": name}
    if isinstance(value, dict):
        return {key: _without_tensors(item, f"{name}.{key}".lstrip("."), tensors) for key, item in value.items()}
    if isinstance(value, list):
        # A wide table has a None for each numeric column, so those are spared the call.
        return [
            None if item is None else _without_tensors(item, f"{name}.{index}", tensors)
            for index, item in enumerate(value)
        ]
    return value


def _with_tensors(text: str, tensors: dict[str, Tensor]) -> Any:
    """Parse the JSON of what `_without_tensors` returned, and put the tensors back."""

    def resolve(item: dict[str, Any]) -> Any:
        return tensors[item["tensor"]] if set(item) == {"tensor"} else item

    return json.loads(text, object_hook=resolve)


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    checksum = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"

"""A tree of plain values and arrays in one safetensors file, with a version and a checksum. No pickle."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rlsandbox.core.errors import InputError
from rlsandbox.records.files import write_whole

FORMAT_VERSION = 2


class DamagedFileError(InputError):
    """A file that rlsandbox wrote no longer holds what was written."""


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this rlsandbox reads versions up to "
            f"{FORMAT_VERSION}. Upgrade rlsandbox to open it."
        )


def write_archive(path: Path, tree: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def without_arrays(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name] = np.asarray(node, order="C")
            return {"$array": name}
        if isinstance(node, dict):
            return {key: without_arrays(value, f"{name}/{key!s}") for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [without_arrays(value, f"{name}/{index}") for index, value in enumerate(node)]
        return node

    text = json.dumps({key: without_arrays(value, key) for key, value in tree.items()})
    # One entry, because safetensors writes several in a random order, and equal runs should give equal files.
    write_whole(
        path, safetensors.numpy.save(arrays, {"rlsandbox": f"{FORMAT_VERSION} {_checksum(text, arrays)} {text}"})
    )


def read_archive(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        number, checksum, text = metadata["rlsandbox"].split(" ", 2)
        version = int(number)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged, or rlsandbox did not write it ({error}).") from error
    check_version(path, version)
    if checksum != _checksum(text, arrays):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    tree: dict[str, Any] = json.loads(
        text, object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node
    )
    return tree


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, checksum)
    return str(checksum)

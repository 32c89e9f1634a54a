"""A tree of plain values and arrays in one safetensors file, with a version and a checksum. No pickle."""

import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from rlsandbox.core.errors import InputError
from rlsandbox.core.privacy import split_at_home
from rlsandbox.records.tensor_file import bytes_of, write_tensors

FORMAT_VERSION = 3

_MOST_NAMED_ARRAYS = 10_000
"""A safetensors header holds only 100 MB, so further arrays are packed into one, and the tree is an array too."""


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
    packed = bytearray()
    text = json.dumps({key: _without_arrays(value, key, arrays, packed) for key, value in tree.items()})
    arrays |= {"$tree": np.frombuffer(text.encode(), np.uint8), "$packed": np.frombuffer(packed, np.uint8)}
    write_tensors(path, arrays, {"rlsandbox": f"{FORMAT_VERSION} {_checksum('', arrays)} "})


def _without_arrays(node: Any, name: str, arrays: dict[str, np.ndarray], packed: bytearray) -> Any:
    """Moves them to `arrays` and `packed`. As a closure it would be a reference cycle, and keep them alive."""
    if isinstance(node, np.ndarray) and len(arrays) < _MOST_NAMED_ARRAYS:
        arrays[name] = np.asarray(node, node.dtype.newbyteorder("<"), order="C")
        return {"$array": name}
    if isinstance(node, np.ndarray):
        packed.extend(node.tobytes())
        return {"$packed": [node.shape, node.dtype.str, len(packed) - node.nbytes]}
    if isinstance(node, dict):
        return {key: _without_arrays(value, f"{name}/{key!s}", arrays, packed) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_without_arrays(value, f"{name}/{index}", arrays, packed) for index, value in enumerate(node)]
    if isinstance(node, str) and len(parts := split_at_home(node)) > 1:
        return {"$around home": parts}
    return node


def read_archive(path: Path) -> dict[str, Any]:
    return read_with_version(path)[0]


def read_with_version(path: Path) -> tuple[dict[str, Any], int]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        # A mapped file would count as memory a second time.
        with safetensors.safe_open(path, framework="numpy", backend="pread") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        number, checksum, text = metadata["rlsandbox"].split(" ", 2)  # format 1 has its tree here
        version = int(number)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged, or rlsandbox did not write it ({error}).") from error
    check_version(path, version)
    if checksum != _checksum(text, arrays):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match.")

    def with_arrays(node: dict[str, Any]) -> Any:
        match node:
            case {"$array": name}:
                return arrays[name]
            case {"$packed": [shape, dtype, start]}:
                return np.frombuffer(arrays["$packed"], dtype, math.prod(shape), start).reshape(shape).copy()
            case {"$around home": parts}:
                return str(Path.home()).join(parts)
        return node

    return json.loads(text or arrays["$tree"].tobytes(), object_hook=with_arrays), version


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(bytes_of(arrays[name]), checksum)
    return str(checksum)

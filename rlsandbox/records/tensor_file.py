"""Writes the safetensors format straight from the arrays' memory.

The library reads these files, but neither of its writers will do. `save` holds two more copies of all the arrays.
`save_file` makes a file that only its owner can read, and reports a full disk as text, not as an OSError.
"""

import json
from pathlib import Path

import numpy as np

from rlsandbox.records.files import write_whole

_DTYPES = {
    np.dtype(bool): "BOOL",
    np.dtype("<c8"): "C64",
    **{np.dtype(f"<{kind}{size}"): f"{kind.upper()}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"<f{size}"): f"F{8 * size}" for size in (2, 4, 8)},
}


def write_tensors(path: Path, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """The arrays must be little-endian."""
    names = sorted(arrays, key=lambda name: (-arrays[name].itemsize, name))  # the widest first, so that all are aligned
    header: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name in names:
        array = arrays[name]
        if array.dtype not in _DTYPES:
            raise TypeError(f"{name} is an array of {array.dtype}, which a safetensors file cannot hold.")
        end = start + array.nbytes
        header[name] = {"dtype": _DTYPES[array.dtype], "shape": array.shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    write_whole(path, len(text).to_bytes(8, "little"), text, *(bytes_of(arrays[name]) for name in names))


def bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data

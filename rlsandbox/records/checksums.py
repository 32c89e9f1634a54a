"""Checksums of the numbers that a run comes to. Two runs with the same ones are the same run."""

import contextlib
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlsandbox.core.errors import InputError
from rlsandbox.records.archive import read_archive
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.records.tensor_file import bytes_of

Checksums = dict[str, int]

_TIMING = re.compile("seconds|per_second")


def is_timing(name: object) -> bool:
    """A measure of an evaluation is a result, whatever it is called."""
    return bool(_TIMING.search(str(name))) and not str(name).startswith("eval/")


def is_diagnostic(name: str) -> bool:
    """Whether it may hold a time or the like, and vary while all results repeat."""
    return name.startswith(("train/", "the agent's ")) and not name.startswith("train/episode_")


def checksums(named: Mapping[str, Any]) -> Checksums:
    """One for each name, so that a new attribute or tag leaves the others comparable."""
    return {name: _checksum(tree) for name, tree in named.items() if not is_timing(name)}


def learned_parts(state: Mapping[str, Any], index: int) -> dict[str, Any]:
    """An agent's tables and networks. A lone number may be a time, and the rest is bookkeeping."""
    return {
        f"the agent's {name}" + (f" for task {index}" if index else ""): value
        for name, value in state.items()
        if isinstance(value, np.ndarray | dict) and not name.startswith("_")
    }


def of_finished_run(folder: RunFolder) -> Checksums:
    result = read_archive(folder.result)
    parts = result["metrics"] | result["outputs"]
    parts |= {path.stem: tree for path in (folder.episodes, folder.trunk) if (tree := _if_kept(path))}
    for index, path in enumerate(folder.models()):
        parts |= learned_parts(_if_kept(path).get("state", {}), index)
    return checksums(parts)


def first_difference(stored: Checksums, new: Checksums) -> str | None:
    """Among the names that both have."""
    return next((name for name, checksum in new.items() if stored.get(name, checksum) != checksum), None)


def _if_kept(path: Path) -> dict[str, Any]:
    with contextlib.suppress(InputError):
        return read_archive(path)
    return {}


def _checksum(tree: Any) -> int:
    """Text is left out, as it may hold a path. Parts are added up, as a set's order differs between processes."""
    if isinstance(tree, np.ndarray):
        return zlib.crc32(bytes_of(np.ascontiguousarray(tree)))
    if isinstance(tree, Mapping):
        return sum(_checksum(value) for name, value in tree.items() if not is_timing(name)) % 2**32
    if isinstance(tree, list | tuple):
        return sum(map(_checksum, tree)) % 2**32
    return zlib.crc32(repr(float(tree)).encode()) if isinstance(tree, int | float) else 0

"""Writing files whole, and keeping users' labels harmless in file names and spreadsheets."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def partial_path(path: Path) -> Path:
    """Where `path` is written before it takes its name. TensorBoard must not take it for events."""
    return path.with_name(f".{path.name.replace('tfevents', '')}.partial")


def write_whole(path: Path, *parts: bytes | memoryview | str) -> None:
    """Replace `path` so that a crash or a full disk leaves either the old file or the new one."""
    partial = partial_path(path)
    try:
        with partial.open("wb") as file:
            file.writelines(part.encode(errors="backslashreplace") if isinstance(part, str) else part for part in parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=1) + "\n")


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    write_whole(path, table.map(_as_spreadsheet_text).rename(columns=_as_spreadsheet_text).to_csv(index=False))


def _as_spreadsheet_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def file_name(label: str, taken: Iterable[str] = ()) -> str:
    """One portable path component for `label` that differs from `taken` in more than letter case."""
    name = re.sub(r"[^A-Za-z0-9.=,+-]+", "_", label)[:80].strip("._-")
    if not name or _WINDOWS_DEVICES.fullmatch(name) or name.lower() in {other.lower() for other in taken}:
        return f"{name.replace('.', '_')}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return name


def new_stamped_folder(parent: Path, prefix: str = "") -> Path:
    """Creates a folder that no other launch has, even one started in the same second."""
    stem = prefix + time.strftime("%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        folder = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            return folder
    raise AssertionError("unreachable")

"""A folder of images, sounds or text files as a table: a row for each file, classed by its place or its name."""

import os
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.kinds import MAX_FILES, SUFFIXES, ItemKind
from rlsandbox.records.manifest import MANIFEST, REPORT_FILES
from rlsandbox.tables.cells import decode
from rlsandbox.tables.columns import Column

CLASS = "class"
SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "test", "testing", "test1"})
MAX_TEXT_BYTES = 1_000_000
NUMBERED = re.compile(r"(.*?[^-_. ])[-_. ]+\(?\d+\)?(?:[-_ ]*(?:copy(?: \d+)?|\(\d+\)))*", re.IGNORECASE)
"""Such as basset_hound_12, cat.7 and dog (3), and a file manager's copies of those."""
CLUTTER = re.compile(r"\..*|__MACOSX|@eaDir|thumbs\.db|desktop\.ini", re.IGNORECASE)
_KIND_OF = {suffix: kind for kind, suffixes in SUFFIXES.items() for suffix in suffixes}


def read_folder(root: Path, encoding: str | None) -> tuple[dict[str, Column], list[str]]:
    """The column of items and then those of labels, and a note on each liberty taken."""
    found = _files(root)
    kinds = Counter(_KIND_OF[suffix] for file in found if (suffix := file.suffix.lower()) in _KIND_OF)
    kind: ItemKind = kinds.most_common(1)[0][0] if kinds else "text"
    files = [file for file in found if file.suffix.lower() in SUFFIXES.get(kind, [".txt"])]
    if not files:
        raise InputError(f"{root} holds no images, sounds or .txt files. If it holds a table, name that file.")
    notes = _skipped(sorted({*found} - {*files}), f"that are no {kind}s")

    has_splits = all(len(file.parts) > 1 and file.parts[0].lower() in SPLITS for file in files)
    nested = [file for file in files if len(file.parts) > 1 + has_splits]
    if has_splits:
        notes.append("The folds are drawn from all its splits together.")
        classes = [(file.parts[1] if len(file.parts) > 2 else "") if nested else _class_in(file.stem) for file in files]
        labels = {"split": [file.parts[0] for file in files], CLASS: classes}
    elif 2 * len(nested) > len(files):
        notes += _skipped([file for file in files if len(file.parts) == 1], "that lie in no class's folder")
        files, depth = nested, min(len(file.parts) for file in nested) - 1
        names = [CLASS] if depth == 1 else [f"folder_{level + 1}" for level in range(depth)]
        labels = {name: [file.parts[level] for file in files] for level, name in enumerate(names)}
    else:
        notes += _skipped(nested, "that lie in subfolders, unlike most")
        files = [file for file in files if len(file.parts) == 1]
        labels = {CLASS: [_class_in(file.stem) for file in files]}

    index = pd.Index([file.as_posix() for file in files], name="file")
    cells = [_text_of(root / file, encoding) for file in files] if kind == "text" else list(index)
    columns = {kind: Column(kind, _series(cells, index, kind))}
    return columns | {name: Column("category", _series(own, index, name)) for name, own in labels.items()}, notes


def _class_in(name: str) -> str:
    return parts[1] if (parts := NUMBERED.fullmatch(name)) else ""


def _series(cells: list[str], index: pd.Index, name: str) -> pd.Series:
    return pd.Series([cell or None for cell in cells], index, "str", name)


def _files(root: Path) -> list[Path]:
    """In an order that no file system has a say in."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    files: list[Path] = []
    for place, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(place)
        if (
            MANIFEST in names and here != root and any(name in REPORT_FILES for name in names + folders)
        ):  # its figures are no data
            folders.clear()
            continue
        # A link to a folder above it would never end.
        folders[:] = [
            name
            for name in folders
            if not CLUTTER.fullmatch(name) and not here.resolve().is_relative_to((here / name).resolve())
        ]
        files += [(here / name).relative_to(root) for name in names if not CLUTTER.fullmatch(name)]
        if len(files) > MAX_FILES:
            raise InputError(f"{root} holds over {MAX_FILES:,} files, which is the limit. Use a sample of them.")
    return sorted(files, key=lambda file: file.parts)


def _skipped(files: list[Path], why: str) -> list[str]:
    return [f"Skipped {len(files):,} file(s) {why}, such as {files[0].as_posix()!r}."] if files else []


def _text_of(path: Path, encoding: str | None) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is over {MAX_TEXT_BYTES:,} bytes, the limit for one text. Split or shorten it.")
        return str(decode(path, path.read_bytes(), encoding)).strip()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error

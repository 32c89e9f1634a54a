"""Reading a table from a file, a folder or a DataFrame, and saying what was read."""

import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from pandas.api import types

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.tables.cells import read_cells
from rlsandbox.tables.columns import Column, number_column, read_columns
from rlsandbox.tables.folders import read_folder
from rlsandbox.tables.layout import find_table
from rlsandbox.tables.spelling import DecimalMark


@dataclass(frozen=True)
class Table:
    source: str
    columns: dict[str, Column]
    notes: tuple[str, ...] = ()
    root: Path = Path()
    """The folder that its paths start from."""
    labels: tuple[str, ...] = ()
    """The columns that say where a folder's files lie. They are never features."""

    def __len__(self) -> int:
        return len(self.index)

    @property
    def index(self) -> pd.Index:
        """Each row's line of the file, its position in the DataFrame, or its file in the folder."""
        return next(iter(self.columns.values())).values.index

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame({name: column.values for name, column in self.columns.items()})

    def find(self, wanted: str) -> str:
        """The column that the user means by `wanted`, whatever its letter case and stray spaces."""
        name = _tidy(wanted)
        if name in self.columns:
            return name
        matches = [known for known in self.columns if known.casefold() == name.casefold()]
        if len(matches) > 1:
            raise InputError(f"{wanted!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
        if not matches:
            raise InputError(" ".join([f"No column {wanted!r}.", *self.notes, suggestion(name, self.columns)]))
        return matches[0]

    def overview(self) -> list[str]:
        return [f"Read {len(self):,} rows and {len(self.columns):,} columns from {self.source}.", *self.notes]

    def describe(self) -> str:
        width = max(map(len, self.columns))
        columns = [f"  {name:<{width}}  {column.describe()}" for name, column in self.columns.items()]
        return "\n".join(self.overview() + columns)


def read_table(
    source: str | os.PathLike[str] | pd.DataFrame,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a CSV, TSV or xlsx file, a folder or a DataFrame. The options settle what a file leaves ambiguous."""
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, decimal)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a path or a pandas DataFrame, not {type(source).__name__}.")

    path = Path(source).expanduser()
    if path.is_dir():
        if (header, separator, decimal, sheet) != (None, None, None, None):
            raise InputError(f"{path} is a folder, so it has no header, separator, decimal mark or sheet to set.")
        columns, notes = read_folder(path, encoding)
        return Table(f"the folder {path.resolve().name}", columns, tuple(notes), path, labels=tuple(columns)[1:])
    cells = read_cells(path, separator=separator, encoding=encoding, sheet=sheet)
    try:
        text, notes = find_table(cells.rows, header)
        unnamed = len(list(itertools.takewhile(lambda name: not name, text.columns))) if any(text.columns) else 0
        text = text.set_axis(_column_names(text.columns), axis="columns").rename_axis(index="line")
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    columns = read_columns(text, decimal, path.parent, semicolons=cells.separator == ";")
    columns |= {name: replace(columns[name], is_index=True) for name in text.columns[:unnamed]}
    return Table(f"{path.name} ({cells.origin})", columns, tuple(notes), path.parent)


def _from_frame(frame: pd.DataFrame, decimal: DecimalMark | None) -> Table:
    if frame.empty:
        raise InputError(f"The DataFrame is empty: its shape is {frame.shape}.")
    names = _column_names(frame.columns)
    frame = frame.set_axis(names, axis="columns").set_axis(pd.RangeIndex(len(frame), name="row"))
    frame = frame.infer_objects()
    columns = {}
    for name in names:
        values = frame[name]
        if types.is_bool_dtype(values) or isinstance(values.dtype, pd.CategoricalDtype):
            columns[name] = Column("category", values.astype("str").mask(values.isna()))
        elif types.is_any_real_numeric_dtype(values):
            columns[name] = number_column(values.astype("float64"), values)
    text = frame.drop(columns=list(columns)).astype("str").fillna("").map(str.strip).astype(object)
    columns |= read_columns(text, decimal, Path(), semicolons=False)
    return Table("a DataFrame", {name: columns[name] for name in names})


def _tidy(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def _column_names(header: Iterable[object]) -> list[str]:
    names = [_tidy(name) or f"column_{position}" for position, name in enumerate(header, start=1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} columns are named {name!r}. Give each its own name, in one header row.")
    return names

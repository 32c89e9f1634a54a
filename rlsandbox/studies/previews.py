"""Small copies of the items that a report shows. They are kept with the results, so a report needs no other files."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import BaseModel

from rlsandbox.core.errors import InputError, printable
from rlsandbox.core.privacy import without_home
from rlsandbox.records.archive import read_archive, write_archive
from rlsandbox.records.manifest import PREVIEWS
from rlsandbox.reports.report import Exhibit

if TYPE_CHECKING:
    from rlsandbox.encoders.items import Items


class ColumnPreviews(BaseModel, arbitrary_types_allowed=True):
    name: str
    kind: str
    files: list[str]
    """Each row's file, or nothing if the texts stand in the table itself."""
    contents: dict[int, np.ndarray]
    """The bytes of some rows' previews."""


class Previews(BaseModel):
    data: str = ""
    """The digest of the features that the rows are those of."""
    columns: list[ColumnPreviews] = []

    @classmethod
    def find(cls, folders: Iterable[Path], data: str) -> Self:
        """Empty where there are none. A report can do without them, and the next launch makes them again."""
        found = cls(data=data)
        for folder in folders:
            with contextlib.suppress(InputError):
                if (stored := cls.model_validate(read_archive(folder / PREVIEWS))).data == data:
                    for column, earlier in zip(stored.columns, found.columns, strict=False):
                        column.contents |= earlier.contents
                    found = stored
        return found

    @classmethod
    def store(cls, folder: Path, data: str, items: Mapping[str, "Items"], rows: set[int]) -> None:
        """Those of earlier launches stay, as their runs do."""
        known = {column.name: column.contents for column in cls.find([folder], data).columns}
        columns = []
        for name, own in items.items():
            made = {row: own.preview(row) for row in sorted(rows - known.get(name, {}).keys())}
            contents = known.get(name, {}) | {row: np.frombuffer(each, np.uint8) for row, each in made.items() if each}
            columns.append(
                ColumnPreviews(
                    name=name,
                    kind=own.kind,
                    files=[printable(without_home(file)) for file in own.files],
                    contents=contents,
                )
            )
        write_archive(folder / PREVIEWS, cls(data=data, columns=columns).model_dump())

    def files(self, rows: Collection[int]) -> dict[str, list[str]]:
        return {column.name: [column.files[row] for row in rows] for column in self.columns if column.files}

    def exhibits(self, row: int) -> list[Exhibit]:
        return [
            Exhibit(
                column.kind, column.files[row] if column.files else f"row {row + 1:,}", column.contents[row].tobytes()
            )
            for column in self.columns
            if row in column.contents
        ]

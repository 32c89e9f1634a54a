"""Deciding what each column of text holds: numbers, categories, dates, the paths of files, or free text."""

import math
import os
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from rlsandbox.encoders.kinds import SUFFIXES, ItemKind, resolved
from rlsandbox.tables.spelling import (
    DATE,
    MISSING,
    MISSING_NUMBER,
    PATH,
    DecimalMark,
    is_number,
    is_run_of_numbers,
    plain_words,
    to_number,
    usual_spellings,
)
from rlsandbox.tables.units import WITH_DECIMAL_POINT, is_currency, read_quantities

ColumnKind = Literal["number", "category", "date", "empty", "unreadable"] | ItemKind
FEW_VALUES = 10
_EXACT_BELOW = 1e15
MAX_CATEGORIES = 30
MOST_DISTINCT = 0.7
"""A column in which a larger share of the values is distinct holds no categories."""
PROSE_WORDS = 3


@dataclass(frozen=True)
class Column:
    kind: ColumnKind
    values: pd.Series
    """Floats for a number, otherwise text. NaN marks a missing value."""
    fault: str = ""
    """Why the column is unreadable. It stops only a study that uses the column."""
    written: pd.Series | None = None
    """The cells as they were written, where `values` blurs them: 1.1 and 1.10, ids of 18 digits, Leeds and LEEDS."""
    unit: str = ""
    is_index: bool = False
    """Whether it leads the table and has no name, as a frame's index does."""

    @property
    def as_written(self) -> pd.Series:
        return self.values if self.written is None else self.written

    @property
    def names(self) -> pd.Series:
        """Its values as text, where 7.0 is 7."""
        if self.kind != "number":
            return self.values
        if self.written is not None:
            return self.written
        return self.values.astype("str").str.removesuffix(".0").mask(self.values.isna())

    def mostly(self, pattern: re.Pattern[str]) -> bool:
        return _mostly(pattern, self.names.dropna().unique())

    def describe(self) -> str:
        facts: list[str] = [self.kind, *([f"in {self.unit}"] if self.unit else [])]
        if self.kind == "category":
            facts.append(f"{self.values.nunique():,} distinct")
            if self.written is not None:
                respelled = self.written.ne(self.values) & self.values.notna()
                example = f"{self.written[respelled].iloc[0]!r} is read as {self.values[respelled].iloc[0]!r}"
                facts.append(f"from {self.written.nunique():,} spellings (as a feature, {example}; --keep stops that)")
        if missing := self.values.isna().sum():
            facts.append(f"{missing:,} missing")
        return ", ".join(facts)


def read_columns(text: pd.DataFrame, decimal: DecimalMark | None, root: Path, *, semicolons: bool) -> dict[str, Column]:
    """Each column of `text`, whose index names the rows in messages. Paths start from `root`."""
    readings = {str(name): _Readings(cells) for name, cells in text.items()}
    proven = {reading.proven_mark() for reading in readings.values()} - {None}
    # 1,234 follows the other columns. 1.234 is the usual way to write a fraction, so it is doubted
    # only in a table that shows signs of decimal commas.
    for_commas = decimal or (next(iter(proven)) if len(proven) == 1 else None)
    doubt_points = "," in proven or (semicolons and not proven)
    for_points = decimal or (None if doubt_points else ".")
    return {name: reading.column(for_commas, for_points, root) for name, reading in readings.items()}


def number_column(values: pd.Series, written: pd.Series, unit: str = "") -> Column:
    infinite = values.abs() == math.inf
    if infinite.any():
        return _unreadable(values.astype("str"), infinite, "is not finite. Correct it or leave it blank")
    written = written[values.notna()]
    is_blurred = written.nunique() > values.nunique() or values.abs().max() >= _EXACT_BELOW
    exact = written.astype("str").str.normalize("NFKC").reindex(values.index) if is_blurred else None
    return Column("number" if values.notna().any() else "empty", values, written=exact, unit=unit)


def _mostly(pattern: re.Pattern[str], texts: Collection[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts)


def item_kind(distinct: Collection[str], rows: int) -> ItemKind | None:
    for kind, suffixes in SUFFIXES.items():
        if 2 * sum(text.lower().endswith(suffixes) for text in distinct) > len(distinct):
            return kind
    # Names and addresses have several words too, but with capitals and digits.
    is_prose = statistics.median(plain_words(text[:200]) for text in distinct) >= PROSE_WORDS
    are_many = len(distinct) > min(MAX_CATEGORIES, max(2, MOST_DISTINCT * rows))
    return "text" if is_prose and are_many and not _mostly(PATH, distinct) else None


def _category_column(cells: pd.Series) -> Column:
    """Spellings that differ only in letter case or spacing are one category, by the commonest of them."""
    composed = {text: unicodedata.normalize("NFC", text).replace("\N{NBSP}", " ") for text in cells.dropna().unique()}
    written = cells.map(composed).astype("str")
    usual = usual_spellings(written.value_counts().index, _without_case_and_spacing)
    if len(set(usual.values())) in (1, len(usual)):  # in AA, Aa and aa, the case is all there is
        return Column("category", written)
    return Column("category", written.map(usual), written=written)


def _without_case_and_spacing(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _unreadable(cells: pd.Series, wrong: pd.Series, complaint: str) -> Column:
    culprits = cells[wrong]
    place = f"{cells.index.name} {culprits.index[0]}"
    others = f" (and {len(culprits) - 1:,} more)" if len(culprits) > 1 else ""
    fault = f"{place}, column {cells.name!r}: {culprits.iloc[0]!r}{others} {complaint}"
    return Column("unreadable", cells.astype("str"), f"{fault}, or drop the column or name it as a category.")


class _Readings:
    """A column's distinct values, read with a decimal point and with a decimal comma."""

    def __init__(self, cells: pd.Series) -> None:
        self.cells = cells.mask(cells.isin(MISSING))
        self.distinct: list[str] = list(self.cells.dropna().unique())
        self.quantities = read_quantities(self.distinct)
        units = Counter(quantity.unit for quantity in self.quantities.values())
        is_shared = len(units) == 1 and 2 * units.total() >= sum(any(map(str.isdigit, text)) for text in self.distinct)
        self.unit = next(iter(units)) if is_shared else ""
        bare = {text: self._amount(text) for text in self.distinct}
        self.with_point = {text: number for text in bare if (number := to_number(bare[text], ".")) is not None}
        self.with_comma = {text: number for text in bare if (number := to_number(bare[text], ",")) is not None}
        self.numbers = self.with_point.keys() | self.with_comma.keys()

    def _amount(self, text: str) -> str:
        """Among numbers with a unit, one without could be on any scale, unless it is 0."""
        if self.unit and text in self.quantities:
            return self.quantities[text].amount
        return "" if self.unit and is_number(text) and text.strip("0.,") else text

    def proven_mark(self) -> DecimalMark | None:
        """The decimal mark of a column of numbers, if only one fits all of them."""
        if 2 * len(self.numbers) <= len(self.distinct):
            return None
        # A workbook's true numbers arrive with exponents, and say nothing of how its text was typed.
        telling = {text for text in self.with_point.keys() ^ self.with_comma.keys() if "e" not in text}
        if telling and telling <= self.with_point.keys():
            return "."
        return "," if telling and telling <= self.with_comma.keys() else None

    def column(self, for_commas: DecimalMark | None, for_points: DecimalMark | None, root: Path) -> Column:
        cells = self.cells
        if not self.distinct:
            return Column("empty", cells.astype("float64"))
        if all(DATE.fullmatch(text) for text in self.distinct):
            return Column("date", cells.astype("str"))
        others = [text for text in self.distinct if text not in self.numbers]
        # A table of measurements may name the files that it was made from, and come without them.
        rows = max(cells.count(), len(cells) // 4)  # a rare remark is no text
        kind = item_kind(self.distinct, rows) if others else None
        if kind == "text" or (kind and any(os.path.exists(resolved(root, text)) for text in self.distinct)):  # noqa: PTH110
            return Column(kind, cells.astype("str"))
        words = [text for text in others if not MISSING_NUMBER.fullmatch(text)]
        if strays := self._in_other_units():
            return _unreadable(
                cells, cells.isin(strays), "is not in the same unit as the rest. Use one unit throughout"
            )
        if 2 * len(runs := [text for text in words if "  " in text and is_run_of_numbers(text)]) > len(self.distinct):
            complaint = "holds several numbers. If spaces part the columns, set the separator to 'space'"
            return _unreadable(cells, cells.isin(runs), complaint)
        if self._holds_categories(others, words):
            return _category_column(cells)
        if words:
            complaint = "is not a number, unlike most of the column. Correct it, blank it, delete the row"
            return _unreadable(cells, cells.isin(words), complaint)

        if for_commas is None and self.unit in WITH_DECIMAL_POINT:
            for_commas = "."
        elif for_commas is None and is_currency(self.unit):  # prices seldom have three decimals
            for_commas, for_points = for_points, None
        if self.with_point.keys() == self.with_comma.keys():
            unclear = [text for text, number in self.with_point.items() if self.with_comma[text] != number]
            mark = "." if not unclear else for_commas if "," in unclear[0] else for_points
            if mark is None:
                complaint = "could hold a decimal mark or a thousands mark. Set decimal to '.' or ','"
                return _unreadable(cells, cells.isin(unclear), complaint)
            numbers = self.with_point if mark == "." else self.with_comma
        else:
            numbers = max(self.with_point, self.with_comma, key=len)
        if misfits := self.numbers - numbers.keys():
            complaint = "has another decimal mark than the rest of the column. Use one mark throughout"
            return _unreadable(cells, cells.isin(misfits), complaint)
        return number_column(cells.map(numbers).astype("float64"), cells, self.unit)

    def _in_other_units(self) -> list[str]:
        """Of a column of many quantities, such as 350g and 1.2kg. Codes such as 12A and 14C are none."""
        units = {text: quantity.unit for text, quantity in self.quantities.items()}
        if all(re.fullmatch(r"\d+[A-Z]+", text) for text in units):
            return []
        units |= {text: "" for text in self.distinct if is_number(text) and text.strip("0.,")}
        counts = Counter(units.values()).most_common()
        if len(units) <= max(FEW_VALUES, 0.9 * len(self.distinct)) or len(counts) > FEW_VALUES / 2:
            return []
        return [text for text, unit in units.items() if unit != counts[0][0]]

    def _holds_categories(self, others: list[str], words: list[str]) -> bool:
        if not self.numbers:
            return True
        levels = words + [text for text in others if text.lower() == "none"]
        counts = self.cells.value_counts()
        word_share = counts[words].sum() / counts.sum()
        if len(self.numbers) <= FEW_VALUES:
            # Levels such as None, 1, 2, 3+ all repeat; a typing error does not.
            return bool(word_share >= 0.5 or (levels and counts[levels].min() > 1))
        # Codes such as 3101 and A-5 hold many words; a quantity that is sometimes "unknown" holds few.
        return bool(len(words) > FEW_VALUES and word_share > 0.2)

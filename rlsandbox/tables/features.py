"""Which columns a learner may see, and how they become a matrix of numbers."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rlsandbox.core.errors import InputError, require_memory
from rlsandbox.tables.columns import Column
from rlsandbox.tables.table import Table

MAX_CATEGORIES = 30
IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|unnamed: 0)|.*[a-z]I[Dd]")
DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|datum|dob)([\W_].*)?)|.*[a-z]Date")
SERIAL_DATES = (10_000, 60_000)
"""The years 1927 to 2064, as spreadsheets count days."""

Names = str | Iterable[str]


@dataclass(frozen=True)
class Features:
    frame: pd.DataFrame
    """Floats and text as they were read: nothing here was learned from any row."""
    left_out: dict[str, str]
    """The reason for each column that was judged useless or misleading."""

    @property
    def numbers(self) -> list[str]:
        return list(self.frame.select_dtypes("number"))  # type: ignore[arg-type]

    @property
    def categories(self) -> list[str]:
        return list(self.frame.columns.drop(self.numbers))

    @property
    def width(self) -> int:
        """The most columns that encoding can give."""
        levels = self.frame[self.categories].nunique(dropna=False).clip(upper=MAX_CATEGORIES)
        return len(self.numbers) + int(levels.sum())

    def encoder(self) -> ColumnTransformer:
        """An unfitted transformer from `frame` to a dense, finite, standardised matrix."""
        scale = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
        one_hot = OneHotEncoder(
            max_categories=MAX_CATEGORIES, handle_unknown="infrequent_if_exist", sparse_output=False
        )
        return ColumnTransformer([("numbers", scale, self.numbers), ("categories", one_hot, self.categories)])

    def describe(self) -> str:
        lines = [f"Features: {len(self.numbers)} numeric, {len(self.categories)} categorical."]
        lines += [f"Left out {name!r}: {reason}." for name, reason in self.left_out.items()]
        lines += [
            f"{name!r} keeps its {MAX_CATEGORIES - 1} commonest categories; the rest count as one."
            for name in self.categories
            if self.frame[name].nunique(dropna=False) > MAX_CATEGORIES
        ]
        return "\n".join(lines)


def find_columns(table: Table, names: Names) -> list[str]:
    """The table's own spelling of one name or several, each once."""
    return list(dict.fromkeys(map(table.find, [names] if isinstance(names, str | int) else names)))


def select_features(table: Table, *, drop: Names = (), keep: Names = (), reserved: Collection[str] = ()) -> Features:
    """Every usable column but those dropped or reserved. `keep` spares one that looks like an identifier."""
    excluded, kept = {*find_columns(table, drop), *reserved}, find_columns(table, keep)
    values, left_out = {}, {}
    for name, column in table.columns.items():
        if name in excluded:
            continue
        if column.fault:
            raise InputError(f"{table.source}, {column.fault}")
        if column.values.nunique(dropna=False) == 1:
            left_out[name] = "it is empty" if column.kind == "empty" else "it never varies"
        elif column.kind == "date":
            left_out[name] = "it holds dates; turn them into numbers to use them"
        elif name not in kept and _is_identifier(name, column):
            left_out[name] = "it looks like an identifier; keep it by name if it is not"
        elif name not in kept and _holds_serial_dates(name, column):
            left_out[name] = "it looks like dates saved as serial numbers; keep it by name to use them"
        else:
            values[name] = column.values
    if not values:
        reasons = "".join(f" Left out {name!r}: {reason}." for name, reason in left_out.items())
        raise InputError(f"No column is left to learn from.{reasons}")
    features = Features(pd.DataFrame(values).reset_index(drop=True), left_out)
    # Encoding and fitting hold a few copies of the matrix at once.
    size = 4 * 8 * len(table) * features.width
    require_memory(size, "Learning from the encoded table", "Drop some columns or rows.")
    return features


def _holds_serial_dates(name: str, column: Column) -> bool:
    is_named_so = column.kind == "number" and DATE_NAME.fullmatch(name)
    return bool(is_named_so and column.values.dropna().between(*SERIAL_DATES).all())


def _is_identifier(name: str, column: Column) -> bool:
    present = column.values.dropna()
    distinct = present.nunique()
    if column.kind == "number" and not (present % 1 == 0).all():
        return False
    if IDENTIFIER_NAME.fullmatch(name) and (distinct == len(present) or distinct > MAX_CATEGORIES):
        return True
    if column.kind == "number":
        numbers_the_rows = distinct == len(column.values) == present.max() - present.min() + 1
        return bool(numbers_the_rows and present.min() in (0, 1))
    return distinct > max(2, 0.7 * len(present))

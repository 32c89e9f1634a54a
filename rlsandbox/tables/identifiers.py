"""Columns that name or count the rows. In a file that is sorted by its target, they give the target away."""

import re

import numpy as np
import pandas as pd

from rlsandbox.tables.columns import MAX_CATEGORIES, MOST_DISTINCT, Column

IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*)|.*[a-z]I[Dd]")
COUNTER_NAME = re.compile(r"(?i:(row|record|serial|s|sl)?[\W_]*(index|idx|no|nr|num|number|#)\.?|row(s|[\W_]?names?)?)")
"""Less telling, as an index or a number may also be a measurement."""
INDEX_NAME = re.compile(r"(?i:unnamed: 0(\.\d+)*)|level_0|__index_level_\d+__|\.\.\.1")
"""What pandas, Arrow and R call an index that had no name."""
DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|datum|dob)([\W_].*)?)|.*[a-z]Date")
SERIAL_DATES = (10_000, 60_000)
"""The years 1927 to 2064, as spreadsheets count days."""
YEARS = (1_500, 2_200)
_UNLIKELY_CLASHES = 15
"""Measured numbers that should have come up twice so often, and never did, are not measured."""


def is_identifier(name: str, column: Column) -> bool:
    present = column.values.dropna()
    distinct = column.as_written.nunique()
    if column.is_index or INDEX_NAME.fullmatch(name):
        return column.kind == "number" or distinct > MAX_CATEGORIES or distinct > MOST_DISTINCT * len(present)
    if column.kind == "number" and not (present % 1 == 0).all():
        return False
    if IDENTIFIER_NAME.fullmatch(name) and (distinct == len(present) or distinct > MAX_CATEGORIES):
        return True
    if column.kind == "number":
        if COUNTER_NAME.fullmatch(name):  # in files that were stacked, it starts again
            return bool(distinct == len(column.values) or (present.diff() == 1).mean() > MOST_DISTINCT)
        return distinct == len(column.values) and _counts_rows(present)
    return distinct > max(2, MOST_DISTINCT * len(present))


def is_repeating_identifier(name: str, column: Column) -> bool:
    repeats = (
        column.kind in ("number", "category") and column.as_written.nunique() <= MOST_DISTINCT * column.values.count()
    )
    is_counter = (
        column.is_index or INDEX_NAME.fullmatch(name) or (column.kind == "number" and COUNTER_NAME.fullmatch(name))
    )
    return repeats and is_identifier(name, column) and not is_counter


def holds_serial_dates(name: str, column: Column) -> bool:
    is_named_so = column.kind == "number" and DATE_NAME.fullmatch(name)
    return bool(is_named_so and column.values.dropna().between(*SERIAL_DATES).all())


def _counts_rows(distinct: pd.Series) -> bool:
    """Whether whole numbers count by ones, in any order, from any start, and even after rows were dropped."""
    span = distinct.max() - distinct.min() + 1
    if span == len(distinct) and distinct.min() <= YEARS[1]:  # a sweep starts anywhere, and a count at a round number
        return bool(
            distinct.min() in (0, 1) or (len(distinct) > MAX_CATEGORIES and distinct.min() in (100, 101, 1000, 1001))
        )
    clashes = len(distinct) ** 2 / (2 * span)
    return bool(
        clashes >= _UNLIKELY_CLASHES and np.diff(np.sort(distinct)).min() == 1 and not distinct.between(*YEARS).all()
    )

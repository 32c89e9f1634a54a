"""Columns that all but restate a target. They are named and not left out, as an easy problem has them too."""

import numpy as np
import pandas as pd

from rlsandbox.tables.features import Features
from rlsandbox.tables.targets import Target

UNEXPLAINED = {"classification": 0.05, "regression": 0.02}
"""A column that leaves less than this share of the target's variation is too good to trust."""
_FEWEST_CHANGES = 8
"""Where rows in random order would change their class less often than this, a column may sort them by luck."""


def likely_leaks(features: Features, target: Target, originals: np.ndarray) -> list[str]:
    """A sentence for each such column. Only the rows at the positions `originals` count."""
    # In random order, since a file that is sorted by its target would seem to explain it.
    rows = np.random.default_rng(0).permutation(originals[target.labelled[originals]])
    labels = pd.Series(target.values[rows])
    has_items = {name: items.cells.notna().to_numpy() for name, items in features.items.items()}
    columns = (
        features.frame[features.numbers + features.categories].assign(**has_items).iloc[rows].reset_index(drop=True)
    )
    return [
        f"Likely leak: {name!r} alone predicts {target.name!r} almost perfectly. "
        "Drop it, unless it is known before the target is."
        for name, column in columns.items()
        # Its gaps may give the target away, or else hide that its values do.
        if _restates(column, labels, target)
        or (column.hasnans and _restates(column.dropna(), labels[column.notna()], target))
    ]


def _restates(column: pd.Series, labels: pd.Series, target: Target) -> bool:
    if len(column) <= _FEWEST_CHANGES:
        return False
    if target.classes:
        return _class_changes(labels, along=column) < UNEXPLAINED[target.kind]
    is_banded = column.nunique() < len(column) / 4 and _class_changes(column, along=labels) == 0
    return is_banded or _rank_changes(labels, along=column) < UNEXPLAINED[target.kind]


def _class_changes(classes: pd.Series, along: pd.Series) -> float:
    """How often neighbours `along` a column differ in class, as a share of how often any two rows do."""
    codes = pd.factorize(classes, use_na_sentinel=False)[0]
    left, right = _neighbours(along)
    by_chance = len(left) * (1 - np.sum((np.bincount(codes) / len(codes)) ** 2))
    unavoidable = codes.max() if pd.api.types.is_numeric_dtype(along) else 0
    changes = np.count_nonzero(codes[left] != codes[right]) - unavoidable
    return float(max(0, changes) / (by_chance - unavoidable)) if by_chance - unavoidable >= _FEWEST_CHANGES else 1.0


def _rank_changes(numbers: pd.Series, along: pd.Series) -> float:
    """Likewise for a quantity, by the squared differences of its ranks (von Neumann's ratio)."""
    ranks = numbers.rank().to_numpy()
    left, right = _neighbours(along)
    if len(left) < _FEWEST_CHANGES or not ranks.var():
        return 1.0
    return float(np.mean((ranks[left] - ranks[right]) ** 2) / (2 * ranks.var()))


def _neighbours(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that are next in order. Categories have no order, so there a pair shares its category."""
    codes = pd.factorize(column, sort=True, use_na_sentinel=False)[0]
    order = np.argsort(codes, kind="stable")
    left, right = order[:-1], order[1:]
    is_pair = (codes[left] == codes[right]) | pd.api.types.is_numeric_dtype(column)
    return left[is_pair], right[is_pair]

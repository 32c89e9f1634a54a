"""Rows that repeat another. A learner that is tested on one and trained on its copy only has to remember."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rlsandbox.tables.features import Features
from rlsandbox.tables.targets import Target

if TYPE_CHECKING:
    from rlsandbox.encoders.items import Items

Integers = NDArray[np.int64]
BY_CHANCE = 0.05
"""Rows are alike by chance where independent columns would give at least this many such rows."""
FINE_GRAINED = 0.1
"""A column with at least this many values for each row tells individuals apart."""
STOCK_PHRASE = 0.05
"""A text in a larger share of the rows, such as "no comment", is a category in all but name."""


@dataclass(frozen=True)
class Copies:
    original: Integers
    """For each row, the position of the first that it is a copy of, or its own."""
    natural: int = 0
    """How many other rows repeat one, as a table with few features or values must."""
    has_items: bool = False

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.original != np.arange(len(self.original))))

    def describe(self, treatment: str) -> list[str]:
        whole = "'s file or text" if self.has_items else "'s features"
        lines = {
            f"Copies: {self.count:,} rows duplicate another{whole}. {treatment}": self.count,
            f"{self.natural:,} rows have the same features as another, which is natural with so few features or "
            "values. They are split like any others.": self.natural,
        }
        return [line for line, count in lines.items() if count]


def find_copies(features: Features, targets: Sequence[Target]) -> Copies:
    """Rows with the same features, unless that is natural, and rows that share a file or a text."""
    codes = np.column_stack([pd.factorize(cells, use_na_sentinel=False)[0] for _, cells in features.frame.items()])
    alike, rows = _first_alike(codes), np.arange(len(codes))
    expected = len(rows) * np.exp(sum(np.log(np.bincount(column)[column] / len(rows)) for column in codes.T))
    unlikely = (np.bincount(alike)[alike] > 1) & (expected < BY_CHANCE)
    # Columns that follow from one another, as a school's do, make chance look smaller than it is.
    if codes.max() < FINE_GRAINED * len(rows) and _mostly_disagree(alike, unlikely, targets):
        unlikely[:] = False
    original = _joined([np.where(unlikely, alike, rows), *map(_first_with_item, features.items.values())])
    return Copies(original, int(np.count_nonzero((alike != rows) & (original == rows))), features.has_items)


def _first_alike(codes: Integers) -> Integers:
    _, first, inverse = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    return first[inverse]


def _first_with_item(items: "Items") -> Integers:
    codes = pd.factorize(items.likeness)[0]
    alike = _first_alike(codes)
    is_stock_phrase = (items.kind == "text") & (np.bincount(alike)[alike] > max(10, STOCK_PHRASE * len(codes)))
    return np.where((codes < 0) | is_stock_phrase, np.arange(len(codes)), alike)


def _mostly_disagree(alike: Integers, among: NDArray[np.bool_], targets: Sequence[Target]) -> bool:
    labels = pd.DataFrame({target.name: target.values[among] for target in targets})
    return bool((labels.groupby(alike[among]).nunique() > 1).any(axis="columns").mean() > 0.5)


def _joined(links: Sequence[Integers]) -> Integers:
    """The first row that each is linked to, through any chain of `links`."""
    rows = len(links[0])
    edges = np.tile(np.arange(rows), len(links)), np.concatenate(links)
    _, families = connected_components(coo_array((np.ones(len(edges[0])), edges), shape=(rows, rows)), directed=False)
    return _first_alike(families.astype(np.int64))

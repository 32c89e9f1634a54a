"""Rows that repeat another. A learner that is tested on one and trained on its copy only has to remember."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.stats import poisson

from rlsandbox.tables.columns import FEW_VALUES
from rlsandbox.tables.features import Features
from rlsandbox.tables.folds import Integers
from rlsandbox.tables.spelling import plain_words
from rlsandbox.tables.table import Table
from rlsandbox.tables.targets import Target

if TYPE_CHECKING:
    from rlsandbox.encoders.items import Items

BY_CHANCE = 0.05
"""Rows are alike by chance where independent columns would make them so at least this often."""
FINE_GRAINED = 0.1
"""A column with at least this many values for each row tells individuals apart."""
MANY_KINDS = 50
"""With fewer distinct rows, a few columns that go together explain any repetition."""
SLIPS = 0.1
"""The share of copies that may have been labelled differently."""
COMMONPLACE = 0.05
"""What fills a larger share of the rows, and over ten, is a stock answer such as "no comment" or -999."""
FEWEST_WORDS = 3
"""People write a shorter text, such as "all fine", without copying it."""


@dataclass(frozen=True)
class Copies:
    original: Integers
    """For each row, the position of the first that it is a copy of, or its own."""
    near: int
    """How many of the copies differ from it in a column."""
    natural: int
    """How many other rows repeat one, as a table with few features or values must."""
    places: pd.Index
    """The rows' lines or files."""

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.original != np.arange(len(self.original))))

    def found(self) -> str:
        copy = int(np.argmax(self.original != np.arange(len(self.original))))
        first, second = (f"{self.places.name} {self.places[row]}" for row in (self.original[copy], copy))
        kinds = {"duplicate{} another": self.count - self.near, "differ{} from another in one column only": self.near}
        counts = [
            f"{count:,} rows {kind.format('')}" if count > 1 else f"1 row {kind.format('s')}"
            for kind, count in kinds.items()
            if count
        ]
        return f"{', and '.join(counts)} ({second} is like {first})"

    def describe(self, treatment: str) -> list[str]:
        lines = {
            f"Copies: {self.found()}. {treatment}": self.count,
            f"{self.natural:,} rows have the same features as another, which is natural with so few features or "
            "values. They are split like any others.": self.natural,
        }
        return [line for line, count in lines.items() if count]


def find_copies(table: Table, features: Features, targets: Sequence[Target]) -> Copies:
    """Rows that are more alike than chance explains, and rows that share a file or a text."""
    rows = _Rows(features, targets)
    is_alone = len(features.frame.columns.drop([features.task] if features.task else [])) == 1
    shared = [_first_with_item(items, is_alone) for items in features.items.values()]
    exact = _joined([rows.same_in_all(), *shared])
    original = _joined([exact, *rows.same_in_all_but_one()])
    natural = np.count_nonzero((rows.first_alike() != rows.positions) & (original == rows.positions))
    return Copies(original, len(np.unique(exact)) - len(np.unique(original)), int(natural), table.index)


class _Rows:
    """Its findings are links: for each row, the position of one that it is a copy of, or its own."""

    def __init__(self, features: Features, targets: Sequence[Target]) -> None:
        # A number that has been through float32 is still the same.
        with np.errstate(over="ignore"):
            frame = features.frame.astype(dict.fromkeys(features.numbers, np.float32))
        self._codes = {name: pd.factorize(frame[name], use_na_sentinel=False)[0] for name in frame.columns}
        self._hashes = {
            name: pd.util.hash_array(codes + (place << 32)) for place, (name, codes) in enumerate(self._codes.items())
        }
        self._row_hashes = np.sum(list(self._hashes.values()), axis=0)
        self._fine_grained = {name for name, codes in self._codes.items() if codes.max() >= FINE_GRAINED * len(frame)}
        # Inactive customers and idle sensors are alike in every column, and no copies.
        self._says_nothing = {name: frame[name].isna().to_numpy() for name in frame.columns}
        for name in [name for name in features.numbers if self._codes[name].max() > FEW_VALUES]:
            self._says_nothing[name] = self._says_nothing[name] | (frame[name] == 0).to_numpy()
        self._labels = pd.DataFrame({target.name: target.values for target in targets})
        self._task, self.positions = features.task, np.arange(len(frame))

    def first_alike(self, but_for: str | None = None) -> Integers:
        return _first_alike(self._row_hashes - (0 if but_for is None else self._hashes[but_for]))

    def same_in_all(self) -> Integers:
        alike = self.first_alike()
        twins, expected = np.bincount(alike)[alike] - 1, self._expected(alike)
        disagrees = self._disagrees(alike)
        unlikely = (twins > 0) & (expected < BY_CHANCE) & ~(_is_commonplace(alike) & disagrees)
        # Columns that follow from one another, as a school's do, make chance look smaller than it is.
        if not self._fine_grained and _share_of_sets(disagrees, alike[unlikely]) > 0.5:
            return self.positions
        # Few features explain a duplicate here and there, but not a table that was stacked on itself.
        too_many = np.asarray(poisson.sf(twins - 1, expected) < BY_CHANCE)
        if (
            len(np.unique(alike)) >= MANY_KINDS
            and too_many.mean() > 0.5
            and _share_of_sets(disagrees, alike[too_many]) < SLIPS
        ):
            return alike
        return np.where(unlikely, alike, self.positions)

    def same_in_all_but_one(self) -> Iterator[Integers]:
        """Such as a column that numbers the export. Labels must agree, and another column be fine-grained."""
        exactly = self.first_alike()
        for name in self._codes:
            if name == self._task or self._fine_grained <= {name}:
                continue
            if ((alike := self.first_alike(but_for=name)) != exactly).any():
                is_rare = self._expected(alike, but_for=name) < BY_CHANCE**2  # rarer, since every column is tried
                unlikely = is_rare & np.isin(alike, alike[alike != exactly])
                if _share_of_sets(self._disagrees(alike), alike[unlikely]) < SLIPS:
                    yield np.where(unlikely, alike, self.positions)

    def _expected(self, alike: Integers, but_for: str | None = None) -> NDArray[np.float64]:
        """How many rows like each independent columns would give. A row's own copies make no value common."""
        rows, twins = len(alike), np.bincount(alike)[alike] - 1
        expected = np.full(rows, float(rows))
        for name, codes in (column for column in self._codes.items() if column[0] != but_for):
            counts = np.bincount(codes)
            elsewhere = np.maximum((counts[codes] - twins) / (rows - twins), 1 / len(counts))
            expected *= np.where(self._says_nothing[name], 1, np.minimum(counts[codes] / rows, elsewhere))
        return expected

    def _disagrees(self, alike: Integers) -> NDArray[np.bool_]:
        """Whether each row's set differs in a label."""
        return np.asarray((self._labels.groupby(alike).transform("nunique") > 1).any(axis="columns"))


def _share_of_sets(holds: NDArray[np.bool_], sets: Integers) -> float:
    """Among `sets`, each named by its first row. NaN if there are none."""
    return float(pd.Series(holds[np.unique(sets)]).mean())


def _is_commonplace(alike: Integers) -> NDArray[np.bool_]:
    return np.asarray(np.bincount(alike)[alike] > max(10, COMMONPLACE * len(alike)))


def _first_alike(keys: NDArray[np.integer]) -> Integers:
    kinds = pd.factorize(keys)[0]  # numbered as they first appear
    return np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1)).take(kinds)


def _first_with_item(items: "Items", is_alone: bool) -> Integers:
    likeness = items.likeness
    codes = pd.factorize(likeness)[0]
    alike = _first_alike(codes)
    is_own = codes < 0
    if items.kind == "text" and not is_alone:
        is_own |= _is_commonplace(alike) | (likeness.fillna("").map(plain_words) < FEWEST_WORDS).to_numpy()
    return np.where(is_own, np.arange(len(codes)), alike)


def _joined(links: Sequence[Integers]) -> Integers:
    """The first row that each is linked to, through any chain of `links`."""
    rows = len(links[0])
    edges = np.tile(np.arange(rows), len(links)), np.concatenate(links)
    _, families = connected_components(coo_array((np.ones(len(edges[0])), edges), shape=(rows, rows)), directed=False)
    return _first_alike(families)

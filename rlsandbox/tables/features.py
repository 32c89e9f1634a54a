"""The columns that a learner sees, and how they become a matrix of numbers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from rlsandbox.core.errors import require_memory
from rlsandbox.core.kinds import Kind
from rlsandbox.tables.columns import MAX_CATEGORIES

if TYPE_CHECKING:
    from rlsandbox.encoders.items import Items

MAX_ONE_HOT_TASKS = 200
ITEM_WEIGHT = 10
"""An item's hundreds of columns together vary as much as this many others, so that they drown none of those."""


@dataclass(frozen=True)
class Features:
    frame: pd.DataFrame
    """Floats and text as they were read: nothing here was learned from any row."""
    left_out: dict[str, str]
    """The reason for each column that was judged useless or misleading."""
    task: str | None = None
    """The column that names each row's task, if the table has tasks. Then no category is merged with others."""
    items: dict[str, "Items"] = field(default_factory=dict)
    """The columns of images, sounds and texts, until they are embedded. `frame` has a key to a file's content."""
    vectors: dict[str, list[str]] = field(default_factory=dict)
    """From then on: the columns of `frame` that stand for each. A text without any stands for itself, by TF-IDF."""

    @property
    def as_read(self) -> pd.DataFrame:
        return self.frame.drop(columns=[column for own in self.vectors.values() for column in own])

    @property
    def numbers(self) -> list[str]:
        return list(self.as_read.select_dtypes("number"))  # type: ignore[arg-type]

    @property
    def categories(self) -> list[str]:
        return list(self.as_read.columns.drop([*self.numbers, *self.items, *self.vectors]))

    @property
    def has_items(self) -> bool:
        return bool(self.items or self.vectors)

    @property
    def many_valued(self) -> list[str]:
        """The categories that are too many for a column each."""
        counts = self.frame[self.categories].nunique(dropna=False)
        return [name for name in self.categories if counts[name] > self._most_one_hot(name)]

    @property
    def width(self) -> int:
        """The most columns that one-hot encoding can give."""
        counts = self.frame[self.categories].nunique(dropna=False)
        one_hot = sum(min(int(counts[name]), self._most_one_hot(name)) for name in self.categories)
        return len(self.numbers) + sum(map(len, self.vectors.values())) + one_hot

    def require_memory(self) -> None:
        """Encoding and fitting hold a few copies of the matrix at once."""
        size = 4 * 8 * len(self.frame) * self.width
        require_memory(size, "Learning from the encoded table", "Drop some columns or rows.")

    @property
    def coded(self) -> list[str]:
        """The categories that a network gets as codes, to learn an embedding of."""
        return [name for name in self.many_valued if name != self.task] if self.task else []

    def encoder(self, kind: Kind = "regression") -> ColumnTransformer:
        """An unfitted transformer from `frame` to a finite, standardised matrix, which only TF-IDF makes sparse.

        With tasks, it is fitted with a target of this `kind`, whose mean stands for a many-valued category.
        """
        if self.task is None:
            return self._columns(self.categories, max_categories=MAX_CATEGORIES)
        means = TargetEncoder(target_type="continuous" if kind == "regression" else "auto")
        many = self.many_valued
        few = [name for name in self.categories if name not in many]
        return self._columns(few, ("means", make_pipeline(means, StandardScaler()), many))

    def sparse_encoder(self) -> ColumnTransformer:
        """With a column for every category, however many."""
        return self._columns(self.categories, sparse_output=True)

    def network_encoder(self) -> ColumnTransformer:
        """For a network that is told the task apart. Its last columns stand for the `coded` categories."""
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
        few = [name for name in self.categories if name not in (self.task, *self.coded)]
        return self._columns(few, ("codes", codes, self.coded))

    def describe(self) -> str:
        embedded = f", {len(self.items or self.vectors)} embedded" if self.has_items else ""
        lines = [f"Features: {len(self.numbers)} numeric, {len(self.categories)} categorical{embedded}."]
        lines += describe_left_out(self.left_out)
        if self.task is None:
            merged = f"keeps its {MAX_CATEGORIES - 1} commonest categories; the rest count as one."
            lines += [f"{name!r} {merged}" for name in self.many_valued]
        lines += [f"{name!r} has many values, so the networks learn an embedding of it." for name in self.coded]
        return "\n".join(lines)

    def _most_one_hot(self, name: str) -> int:
        return MAX_ONE_HOT_TASKS if name == self.task else MAX_CATEGORIES

    def _columns(self, one_hot: list[str], *others: tuple[str, object, list[str]], **how: object) -> ColumnTransformer:
        scale = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
        encoder = OneHotEncoder(**{"handle_unknown": "infrequent_if_exist", "sparse_output": False} | how)
        items, weights = [], {}
        for number, (name, columns) in enumerate(self.vectors.items()):
            standard = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
            words = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")  # its rows have length 1
            items.append((f"item {number}", standard if columns else words, columns or name))
            weights[f"item {number}"] = (ITEM_WEIGHT / max(1, len(columns))) ** 0.5
        parts = [("numbers", scale, self.numbers), ("categories", encoder, one_hot), *items, *others]
        return ColumnTransformer(parts, transformer_weights=weights or None)


def describe_left_out(left_out: dict[str, str]) -> list[str]:
    return [f"Left out {name!r}: {reason}." for name, reason in left_out.items()]


def rows_by_task(tasks: pd.Series) -> dict[str, np.ndarray]:
    """The positions of each task's rows, in the order in which the tasks first appear."""
    return cast(dict[str, np.ndarray], tasks.groupby(tasks.to_numpy(), sort=False).indices)


def describe_tasks(column: str, tasks: pd.Series) -> str:
    sizes = tasks.value_counts()
    span = f"{sizes.min():,} to {sizes.max():,} rows (median {sizes.median():,.0f})"
    return f"Tasks: {len(sizes):,} by {column!r}, with {span}."

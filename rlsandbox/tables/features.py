"""Which columns a learner may see, and how they become a matrix of numbers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from rlsandbox.core.errors import InputError, require_memory
from rlsandbox.core.kinds import Kind
from rlsandbox.tables.columns import MAX_CATEGORIES
from rlsandbox.tables.identifiers import holds_serial_dates, is_identifier, is_repeating_identifier
from rlsandbox.tables.table import Table

MAX_ONE_HOT_TASKS = 200

Names = str | Iterable[str]


@dataclass(frozen=True)
class Features:
    frame: pd.DataFrame
    """Floats and text as they were read: nothing here was learned from any row."""
    left_out: dict[str, str]
    """The reason for each column that was judged useless or misleading."""
    task: str | None = None
    """The column that names each row's task, if the table has tasks. Then no category is merged with others."""

    @property
    def numbers(self) -> list[str]:
        return list(self.frame.select_dtypes("number"))  # type: ignore[arg-type]

    @property
    def categories(self) -> list[str]:
        return list(self.frame.columns.drop(self.numbers))

    @property
    def many_valued(self) -> list[str]:
        """The categories that are too many for a column each."""
        counts = self.frame[self.categories].nunique(dropna=False)
        return [name for name in self.categories if counts[name] > self._most_one_hot(name)]

    @property
    def width(self) -> int:
        """The most columns that one-hot encoding can give."""
        counts = self.frame[self.categories].nunique(dropna=False)
        return len(self.numbers) + sum(min(int(counts[name]), self._most_one_hot(name)) for name in self.categories)

    @property
    def embedded(self) -> list[str]:
        return [name for name in self.many_valued if name != self.task] if self.task else []

    def encoder(self, kind: Kind = "regression") -> ColumnTransformer:
        """An unfitted transformer from `frame` to a dense, finite, standardised matrix.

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
        """For a network that is told the task apart. Its last columns are codes for the `embedded` categories."""
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
        few = [name for name in self.categories if name not in (self.task, *self.embedded)]
        return self._columns(few, ("codes", codes, self.embedded))

    def describe(self) -> str:
        lines = [f"Features: {len(self.numbers)} numeric, {len(self.categories)} categorical."]
        lines += [f"Left out {name!r}: {reason}." for name, reason in self.left_out.items()]
        if self.task is None:
            merged = f"keeps its {MAX_CATEGORIES - 1} commonest categories; the rest count as one."
            lines += [f"{name!r} {merged}" for name in self.many_valued]
        lines += [f"{name!r} has many values, so the networks learn an embedding of it." for name in self.embedded]
        return "\n".join(lines)

    def _most_one_hot(self, name: str) -> int:
        return MAX_ONE_HOT_TASKS if name == self.task else MAX_CATEGORIES

    def _columns(self, one_hot: list[str], *others: tuple[str, object, list[str]], **how: object) -> ColumnTransformer:
        scale = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
        encoder = OneHotEncoder(**{"handle_unknown": "infrequent_if_exist", "sparse_output": False} | how)
        return ColumnTransformer([("numbers", scale, self.numbers), ("categories", encoder, one_hot), *others])


def find_columns(table: Table, names: Names) -> list[str]:
    """The table's own spelling of one name or several, each once."""
    return list(dict.fromkeys(map(table.find, [names] if isinstance(names, str | int) else names)))


def select_features(
    table: Table,
    *,
    drop: Names = (),
    keep: Names = (),
    categories: Names = (),
    reserved: Collection[str] = (),
    task: str | None = None,
) -> Features:
    """Every usable column but those dropped or reserved. `keep` spares one that looks like an identifier.

    The numbers in `categories` are only names. With a `task` column, so is an identifier that repeats.
    """
    excluded, kept = {*find_columns(table, drop), *reserved, task}, find_columns(table, keep)
    named = find_columns(table, categories)
    if unused := [name for name in named if name in excluded and name != task]:
        raise InputError(f"{unused[0]!r} is named as a category, but it is no feature.")
    values, left_out = {}, {}
    for name, column in table.columns.items():
        if name in excluded:
            continue
        if column.fault:
            raise InputError(f"{table.source}, {column.fault}")
        if column.values.nunique(dropna=False) == 1 and not (task and column.written is not None):
            left_out[name] = "it is empty" if column.kind == "empty" else "it never varies"
        elif name in kept and column.kind == "category":
            values[name] = column.as_written
        elif name in named or (task and name not in kept and is_repeating_identifier(name, column)):
            values[name] = column.names
        elif column.kind == "date":
            left_out[name] = "it holds dates; turn them into numbers to use them"
        elif name not in kept and is_identifier(name, column):
            left_out[name] = "it looks like an identifier; keep it by name if it is not"
        elif name not in kept and holds_serial_dates(name, column):
            left_out[name] = "it looks like dates saved as serial numbers; keep it by name to use them"
        else:
            values[name] = column.values
    if not values:
        reasons = "".join(f" Left out {name!r}: {reason}." for name, reason in left_out.items())
        raise InputError(f"No column is left to learn from.{reasons}")
    if task:
        values[task] = _task_names(table, task)
    features = Features(pd.DataFrame(values).reset_index(drop=True), left_out, task)
    # Encoding and fitting hold a few copies of the matrix at once.
    size = 4 * 8 * len(table) * features.width
    require_memory(size, "Learning from the encoded table", "Drop some columns or rows.")
    return features


def rows_by_task(tasks: pd.Series) -> dict[str, np.ndarray]:
    """The positions of each task's rows, in the order in which the tasks first appear."""
    return cast(dict[str, np.ndarray], tasks.groupby(tasks.to_numpy(), sort=False).indices)


def describe_tasks(column: str, tasks: pd.Series) -> str:
    sizes = tasks.value_counts()
    span = f"{sizes.min():,} to {sizes.max():,} rows (median {sizes.median():,.0f})"
    return f"Tasks: {len(sizes):,} by {column!r}, with {span}."


def _task_names(table: Table, task: str) -> pd.Series:
    names = table.columns[task].names
    if names.isna().any():
        place = f"{table.source}, {names.index.name} {names.isna().idxmax()}"
        raise InputError(f"{place}: the task {task!r} is missing. Fill it in on every row.")
    if not 1 < names.nunique() < len(names):
        found = "one value" if names.nunique() == 1 else "another value on every row"
        raise InputError(f"{task!r} has {found}, so it names no tasks. Choose a column whose values each have rows.")
    return names

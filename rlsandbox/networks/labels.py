"""The X and y of a multi-task `fit`, as one set of labelled rows for each task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.core.kinds import KINDS, infer_kind

Kinds = str | Mapping[Any, str] | None


@dataclass(frozen=True)
class Labels:
    """One task's labels, and how a network's outputs stand for them."""

    classes: np.ndarray | None
    mean: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, name: Any, values: np.ndarray, training: np.ndarray, kinds: Kinds) -> "Labels":
        """The classes are those of all `values`, and the scale is that of the `training` ones."""
        if _kind_of(name, values, kinds) == "classification":
            return cls(np.unique(values))
        return cls(None, float(training.mean()), float(training.std()) or 1.0)

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes is None else len(self.classes)

    def encode(self, values: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return np.asarray((values.astype(float) - self.mean) / self.scale, np.float32)
        return np.searchsorted(self.classes, values)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return np.asarray(outputs[:, 0].astype(float) * self.scale + self.mean)
        return np.asarray(self.classes[outputs.argmax(axis=1)])


def columns_of(y: Any) -> dict[Any, pd.Series]:
    """A column of labels for each task, from a dict, a DataFrame or an array. NaN and None are no label."""
    if isinstance(y, Mapping | pd.DataFrame):
        given = dict(y.items())
    elif np.ndim(y) == 1:
        given = {0: y}
    elif np.ndim(y) == 2:
        given = dict(enumerate(np.asarray(y, dtype=getattr(y, "dtype", object)).T))
    else:
        raise InputError("y must be a column of labels, a table with a column for each task, or a dict of columns.")
    if not given:
        raise InputError("there are no tasks. Give y at least one column.")
    for name, column in given.items():
        if np.ndim(column) != 1:
            raise InputError(f"task {name!r} must have one label for each row, not shape {np.shape(column)}.")
    return {name: pd.Series(column) for name, column in given.items()}


def labelled(name: Any, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that have a label, and those labels."""
    rows = np.flatnonzero(pd.notna(column.array))
    if not len(rows):
        raise InputError(f"task {name!r} has no labels. Give it some, or leave it out.")
    return rows, (column if len(rows) == len(column) else column.iloc[rows]).infer_objects().to_numpy()


def _kind_of(name: Any, values: np.ndarray, kinds: Kinds) -> str:
    """The kind that `kinds` gives the task, or else the one that its labels suggest."""
    kind = kinds.get(name) if isinstance(kinds, Mapping) else kinds
    numeric = values.dtype.kind in "iuf"
    if numeric and not np.isfinite(values).all():
        raise InputError(f"task {name!r} has an infinite label.")
    if kind is None:
        return infer_kind(values)
    if kind not in KINDS:
        raise InputError(f"task {name!r}: no kind {kind!r}. {suggestion(kind, KINDS)}")
    if kind == "regression" and not numeric:
        raise InputError(f"task {name!r} is set to regression, but has labels such as {values[0]!r}.")
    return kind

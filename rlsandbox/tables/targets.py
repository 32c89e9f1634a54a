"""A column to predict: its kind, its classes and which rows have a label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.core.kinds import KINDS, Kind, infer_kind
from rlsandbox.tables.partly_labelled import UNLABELLED
from rlsandbox.tables.table import Table

MAX_CLASSES = 100


@dataclass(frozen=True)
class Target:
    name: str
    kind: Kind
    values: NDArray[np.float64]
    """Each row's number, or its index into `classes`. NaN where the row has no label."""
    classes: tuple[str, ...] = ()

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    @property
    def codes(self) -> NDArray[np.int64]:
        """Each row's class (0 in a regression), or -1 where it has no label, as scikit-learn marks it."""
        return np.where(self.labelled, self.values if self.classes else 0, UNLABELLED).astype(np.int64)

    def describe(self) -> str:
        text = f"Target {self.name!r}: {self.kind}"
        if self.classes:
            counts = zip(self.classes, np.bincount(self.codes[self.labelled]), strict=True)
            text += " of " + ", ".join(f"{name} ({count:,})" for name, count in counts)
        if not self.labelled.all():
            text += f"; {self.labelled.sum():,} of {len(self.values):,} rows are labelled"
        return text + "."


def read_target(table: Table, name: str, kind: Kind | None) -> Target:
    if kind is not None and kind not in KINDS:
        raise InputError(f"No kind {kind!r}. {suggestion(str(kind), KINDS)}")
    column = table.columns[name]
    if column.fault:
        raise InputError(f"{table.source}, {column.fault}")
    present = column.values.dropna()
    if present.nunique() < 2:
        content = "no values" if present.empty else f"only the value {_class_name(present.iloc[0])!r}"
        raise InputError(f"Target {name!r} has {content}, so there is nothing to learn. Choose another.")

    if kind is None:
        kind = infer_kind(present.to_numpy())
    if kind == "classification":
        return _classification(name, column.values if column.kind == "number" else column.as_written)
    if column.kind != "number":
        example = next((text for text in present if not text.isdecimal()), present.iloc[0])
        raise InputError(
            f"Regression needs numbers, but target {name!r} holds text such as {example!r}. "
            "Set the kind to classification."
        )
    return Target(name, kind, column.values.to_numpy(np.float64))


def _class_name(value: str | float) -> str:
    return value if isinstance(value, str) else str(value).removesuffix(".0")


def _classification(name: str, values: pd.Series) -> Target:
    codes, levels = pd.factorize(values, sort=True)
    classes = tuple(map(_class_name, levels))
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"Target {name!r} has {len(classes):,} classes, such as {classes[0]!r}, and the limit is "
            f"{MAX_CLASSES}. Merge classes, or make it plain numbers for a regression."
        )
    spellings: dict[str, str] = {}
    for label in classes:
        if (other := spellings.setdefault(label.casefold(), label)) != label and len(label) > 1:
            raise InputError(
                f"Target {name!r} has both {other!r} and {label!r}. Spell them alike if they are one class, "
                "or rename one."
            )
    return Target(name, "classification", np.where(codes < 0, np.nan, codes), classes)

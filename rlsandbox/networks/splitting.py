"""The rows of a multi-task `fit`, split into those that train and those that validate."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.networks.inputs import Inputs
from rlsandbox.networks.labels import Kinds, Labels, labelled


class Split(NamedTuple):
    """One task's labelled rows."""

    inputs: Inputs
    values: np.ndarray
    held: np.ndarray
    """Whether each is held back for validation."""

    def unheld(self) -> "Split":
        return self._replace(held=np.zeros_like(self.held))


def split_tasks(
    inputs: Mapping[Any, Inputs],
    columns: Mapping[Any, pd.Series],
    fraction: float,
    rng: np.random.Generator,
    *,
    own_rows: bool,
) -> dict[Any, Split]:
    """Without `own_rows` the tasks share theirs, and a row validates all of them or none."""
    splits, shared_order = {}, rng.random(len(next(iter(inputs.values())).numbers))
    for name, column in columns.items():
        if name not in inputs:
            raise InputError(f"X has no rows for task {name!r}.")
        if len(column) != len(inputs[name].numbers):
            raise InputError(f"task {name!r} has {len(column)} labels for {len(inputs[name].numbers)} rows.")
        rows, values = labelled(name, column)
        order = rng.random(len(column)) if own_rows else shared_order
        held = order[rows] < np.sort(order)[min(round(fraction * len(order)), len(order) - 1)]
        splits[name] = Split(inputs[name].take(rows), values, held & (not held.all()))
    return splits


def labels_of(splits: Mapping[Any, Split], kinds: Kinds, *, same_target: bool) -> dict[Any, Labels]:
    if isinstance(kinds, Mapping) and (unknown := [name for name in kinds if name not in splits]):
        raise InputError(f"kinds names {unknown[0]!r}, and the tasks are {list(splits)}.")
    if not same_target:
        return {name: Labels.of(name, each.values, each.values[~each.held], kinds) for name, each in splits.items()}
    if isinstance(kinds, Mapping):
        raise InputError("with same_target the tasks have one kind. Give kinds as one word.")
    _, values, held = zip(*splits.values(), strict=True)
    if len({each.dtype.kind in "iufb" for each in values}) > 1:
        raise InputError("with same_target the tasks have one kind of label, but some have numbers and some text.")
    everything = np.concatenate(values)
    return dict.fromkeys(splits, Labels.of(next(iter(splits)), everything, everything[~np.concatenate(held)], kinds))

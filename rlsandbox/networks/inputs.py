"""How a task's rows become a network's inputs: numbers are scaled, and categories get a learned vector each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_array
from torch import Tensor, nn

from rlsandbox.core.errors import InputError
from rlsandbox.networks.pretrained import Trunk
from rlsandbox.networks.shared_trunk import Shape

EMBEDDING_SIZE = 16


class Inputs(NamedTuple):
    """One task's rows, as they were given."""

    numbers: np.ndarray
    categories: np.ndarray
    """[rows, embedded columns], as text."""

    @classmethod
    def of(cls, rows: Any, embed: Sequence[Any], columns: list[Any] | None) -> "Inputs":
        """`embed` has the names of a DataFrame's columns, or the positions of an array's.

        A DataFrame must have the `columns`, if any are given, and is read in their order.
        """
        if columns and isinstance(rows, pd.DataFrame) and list(rows.columns) != columns:
            if set(rows.columns) != set(columns):
                raise InputError(f"it was fitted on the columns {columns}, not {list(rows.columns)}.")
            rows = rows[columns]
        if not embed:
            numbers = _checked(rows)
            return cls(numbers, np.empty((len(numbers), 0), str))
        names = list(rows.columns) if isinstance(rows, pd.DataFrame) else list(range(np.shape(rows)[-1]))
        if unknown := [name for name in embed if name not in names]:
            raise InputError(f"embed names {unknown[0]!r}, and the columns are {names}.")
        places = [names.index(name) for name in embed]
        as_given = rows.astype(object) if isinstance(rows, pd.DataFrame) else rows  # long ids must not become floats
        cells = np.asarray(as_given, dtype=object)
        categories = [[str(cell).removesuffix(".0") for cell in row] for row in cells[:, places]]  # 7 is 7.0
        return cls(_checked(np.delete(cells, places, axis=1), fewest_columns=0), np.array(categories))

    def take(self, chosen: np.ndarray) -> "Inputs":
        return Inputs(self.numbers[chosen], self.categories[chosen])


def column_orders(by_task: Mapping[Any, Any], pretrained: Trunk | None) -> dict[Any, list[Any]]:
    """For each task whose rows are a DataFrame. Tasks with the same columns all get one order."""
    orders: dict[frozenset[Any], list[Any]] = {frozenset(pretrained.columns): pretrained.columns} if pretrained else {}
    frames = {name: rows for name, rows in by_task.items() if isinstance(rows, pd.DataFrame)}
    return {name: orders.setdefault(frozenset(rows.columns), list(rows.columns)) for name, rows in frames.items()}


class Embeddings(nn.ModuleList):
    """An input's last columns are codes, one for each table here. Their vectors take their place."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not len(self):
            return inputs
        numbers, codes = inputs[:, : -len(self)], inputs[:, -len(self) :].long()
        return torch.cat([numbers, *(table(codes[:, column]) for column, table in enumerate(self))], dim=1)


@dataclass(frozen=True)
class InputCoding:
    """What was learned from the training rows of the tasks that it serves."""

    scaling: np.ndarray
    """The means and the scales."""
    codes: list[dict[str, int]]
    """For each embedded column. They count from 1, since 0 stands for any other category."""

    @classmethod
    def of(cls, training: Sequence[Inputs], pretrained: Trunk | None, *, standardize: bool) -> "InputCoding":
        numbers, categories = map(np.concatenate, zip(*training, strict=True))
        inherited = pretrained and pretrained.input_scaling
        if isinstance(inherited, np.ndarray) and inherited.shape[1:] == numbers.shape[1:]:
            scaling = inherited
        elif standardize:
            scaling = np.stack([numbers.mean(axis=0), np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), 1)])
        else:
            scaling = np.stack([np.zeros(numbers.shape[1:]), np.ones(numbers.shape[1:])])
        known = [each["categories"] for each in pretrained.embeddings] if pretrained else [[] for _ in categories.T]
        if len(known) != categories.shape[1]:
            raise InputError(f"the pretrained trunk embeds {len(known)} columns, and embed has {categories.shape[1]}.")
        levels = [dict.fromkeys([*old, *np.unique(new).tolist()]) for old, new in zip(known, categories.T, strict=True)]
        return cls(scaling, [{name: code for code, name in enumerate(each, start=1)} for each in levels])

    @property
    def shape(self) -> Shape:
        """Of a row, once it has passed the embeddings."""
        *rest, last = self.scaling.shape[1:]
        return (*rest, last + EMBEDDING_SIZE * len(self.codes))

    def new_embeddings(self, pretrained: Trunk | None) -> Embeddings:
        """Vectors start at zero, so that a rare or an unknown category is taken for an average one."""
        tables = [torch.zeros(1 + len(codes), EMBEDDING_SIZE) for codes in self.codes]
        for table, old in zip(tables, pretrained.embeddings if pretrained else (), strict=False):
            table[: len(old["vectors"])] = torch.tensor(old["vectors"])
        return Embeddings(nn.Embedding.from_pretrained(table, freeze=False) for table in tables)

    def __call__(self, task: Any, inputs: Inputs) -> np.ndarray:
        mean, scale = self.scaling
        if inputs.numbers.shape[1:] != mean.shape:
            raise InputError(f"task {task!r} was fitted on rows of shape {mean.shape}, not {inputs.numbers.shape[1:]}.")
        scaled = (inputs.numbers - mean) / scale
        columns = zip(self.codes, inputs.categories.T.tolist(), strict=True)
        coded = [[codes.get(name, 0) for name in column] for codes, column in columns]
        return np.ascontiguousarray(np.column_stack([scaled, *coded]) if coded else scaled, np.float32)


def _checked(rows: Any, fewest_columns: int = 1) -> np.ndarray:
    return np.asarray(check_array(rows, allow_nd=True, dtype=float, ensure_min_features=fewest_columns))

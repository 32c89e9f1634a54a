"""A table with a column that names each row's task, as a family."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError, suggestion, whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.kinds import Kind
from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs.families import Role
from rlsandbox.reports.formatting import listed
from rlsandbox.studies.table_study import Reading, TableLike, features_digest, table_name, vectors_digest
from rlsandbox.studies.transfer.data_families import DataFamily, DataTask
from rlsandbox.tables.copies import find_copies
from rlsandbox.tables.embedding import Encoders, choose_encoders, embed
from rlsandbox.tables.features import describe_tasks, rows_by_task
from rlsandbox.tables.leaks import likely_leaks
from rlsandbox.tables.problem import require_task_apart
from rlsandbox.tables.selection import Names, find_columns, select_features
from rlsandbox.tables.table import read_table
from rlsandbox.tables.targets import read_target

_TESTED_ONE_IN, _HELD_OUT_ONE_IN = 4, 5
_FEWEST_SAMPLES, _MOST_SIZES = 4, 6
_USED_ONCE = "Each task uses one of a kind, and none is both trained and tested on."


class TableFamily(DataFamily):
    """Each seed keeps a random quarter of every task's rows for testing, and draws its samples from the rest.

    `held_out` is a count of tasks or their names, by default a fifth. They are the same for every seed.
    The other arguments are those of `Comparison`.
    """

    same_target = True

    def __init__(
        self,
        table: TableLike,
        target: str,
        task: str,
        *,
        held_out: int | Iterable[Any] | None = None,
        kind: Kind | None = None,
        drop: Names = (),
        keep: Names = (),
        categories: Names = (),
        texts: Names = (),
        encoder: Encoders = None,
        split_copies: bool = False,
        **reading: Unpack[Reading],
    ) -> None:
        read = read_table(table, **reading)
        task, targets = read.find(task), find_columns(read, target)
        require_task_apart(task, targets, find_columns(read, drop))
        self._target = read_target(read, targets[0], kind)
        self._features = select_features(
            read, drop=drop, keep=keep, categories=categories, texts=texts, reserved=targets, task=task
        )
        names = self._features.frame[task]
        copies = find_copies(read, self._features, [self._target])
        original = np.arange(len(names)) if split_copies else copies.original
        rows = {name: own[self._target.labelled[own]] for name, own in rows_by_task(names).items()}
        rows = {name: own[~pd.Index(original[own]).duplicated()] for name, own in rows.items()}
        self._original = original if copies.count and not split_copies else None
        self._sides = _fixed_sides(rows, original)
        too_small = [name for name, own in rows.items() if len(own) < _TESTED_ONE_IN]
        one_sided = [name for name, own in rows.items() if name not in too_small and abs(self._sides[own].mean()) == 1]
        self._rows = {name: own for name, own in rows.items() if name not in too_small + one_sided}
        self._held_out = _held_out(held_out, list(self._rows), too_small)
        if len(self._rows) - len(self._held_out) < (1 if self._held_out else 2):
            small = f" These have fewer than {_TESTED_ONE_IN} labelled rows: {listed(too_small)}." if too_small else ""
            raise InputError(f"{task!r} leaves too few tasks to train on.{small}")

        embedded = embed(self._features, choose_encoders(read, self._features, encoder))
        self._features, self.encoders, self.name = embedded.features, embedded.encoders, table_name(table)
        self.threshold, self.score_bounds = (0.8, (0, 1)) if self._target.classes else (0.5, (None, 1))
        self._width = self._features.network_encoder().fit_transform(self._features.frame).shape[1]
        several = len(self._rows) - len(self._held_out) > 1
        roles: dict[Role, object] = {"training": True, "unrelated": several, "held-out": self._held_out}
        self.roles = tuple(role for role, is_there in roles.items() if is_there)
        self.sizes = _doubling(np.median([len(own) - len(own) // _TESTED_ONE_IN for own in self._rows.values()]))
        self.account = [
            *read.overview(),
            self._target.describe(),
            describe_tasks(task, names),
            *self._features.describe().splitlines(),
            *embedded.account,
            f"Held out: {listed(self._held_out) or 'no task'}.",
        ]
        reasons = {
            f"with fewer than {_TESTED_ONE_IN} labelled rows": too_small,
            "as other tasks decide that all its rows are for training, or all for testing": one_sided,
        }
        self.remarks = [f"Left out, {why}: {listed(own, most=len(own))}." for why, own in reasons.items() if own]
        treatment = "They are used like any others, as you asked." if split_copies else _USED_ONCE
        self.remarks += [*copies.describe(treatment), *likely_leaks(self._features, self._target, np.unique(original))]

    def learner_settings(self) -> dict[str, Any]:
        coded = list(range(self._width - len(self._features.coded), self._width))
        own = {"hidden": (128,), "kinds": self._target.kind, "standardize": False, "embed": coded}
        return own | super().learner_settings()

    def tasks(self, role: Role, seed: int) -> list[DataTask]:
        rng = np.random.default_rng(derive_seed(seed, Stream.TASKS))
        shuffled = {name: rng.permutation(own) for name, own in self._rows.items()}
        splits = {name: _split(own, self._sides[own]) for name, own in shuffled.items()}
        frame, held_out = self._features.frame, set(self._held_out)
        encoder = self._features.network_encoder().fit(frame.iloc[np.concatenate([own for _, own in splits.values()])])
        x, y = encoder.transform(frame), self._target.codes if self._target.classes else self._target.values
        codes_from = x.shape[1] - len(self._features.coded)
        counts, tasks = x[:, codes_from:].max(axis=0).astype(int) + 1, []
        for name, (test, train) in splits.items():
            if (name in held_out) == (role == "held-out"):
                own = x[np.concatenate([test, train])]
                if role == "unrelated":
                    own = _scrambled(own, codes_from, counts, rng)
                own = _padded(own, codes_from, self._width)
                tasks.append(DataTask(name, own[len(test) :], y[train], own[: len(test)], y[test]))
        return tasks

    def fingerprint(self) -> object:
        data = features_digest(self._features), digest(self._target.values, self._target.classes), self._held_out
        copies = [] if self._original is None else [digest(self._original)]
        return *data, *copies, *vectors_digest(self._features).values()


def _fixed_sides(rows: dict[str, np.ndarray], original: np.ndarray) -> np.ndarray:
    """-1 for test, 1 for training, and 0 where the seed decides. An item that tasks share is on one side in all."""
    sides, rng = np.zeros(len(original), dtype=int), np.random.default_rng(0)
    tasks_with = np.bincount(original[np.concatenate(list(rows.values()))], minlength=len(original))
    for own in rows.values():
        shared = original[own][(tasks_with[original[own]] > 1) & (sides[original[own]] == 0)]
        sides[rng.permutation(shared)] = np.where(np.arange(len(shared)) % _TESTED_ONE_IN == 1, -1, 1)
    return sides.take(original)


def _split(rows: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The test rows and the training rows, each in the order given."""
    is_test = sides < 0
    is_test[np.flatnonzero(sides == 0)[: max(0, len(rows) // _TESTED_ONE_IN - is_test.sum())]] = True
    return rows[is_test], rows[~is_test]


def _scrambled(x: np.ndarray, codes_from: int, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As hard a task as before, whose columns and categories mean something else than in any other."""
    codes = (x[:, codes_from:] + rng.integers(counts)) % counts
    return np.hstack([x[:, rng.permutation(codes_from)] * rng.choice([-1, 1], codes_from), codes])


def _padded(x: np.ndarray, codes_from: int, width: int) -> np.ndarray:
    """A category that only test rows have gets no column, and the codes must stay where `embed` says."""
    return np.insert(x, [codes_from] * (width - x.shape[1]), 0.0, axis=1) if x.shape[1] < width else x


def _held_out(given: int | Iterable[Any] | None, names: Sequence[str], too_small: Sequence[str]) -> list[str]:
    if isinstance(given, Iterable):
        chosen = list(dict.fromkeys(str(name) for name in ([given] if isinstance(given, str) else given)))
        for name in [name for name in chosen if name not in names]:
            why = "It has too few rows." if name in too_small else suggestion(name, names)
            raise InputError(f"cannot hold out the task {name!r}. {why}")
        return chosen
    usual = max(1, len(names) // _HELD_OUT_ONE_IN) if len(names) > 2 else 0
    count = usual if given is None else whole_number("held_out", given, least=0, most=len(names))
    return [names[index] for index in np.sort(np.random.default_rng(0).permutation(len(names))[:count])]


def _doubling(most: float) -> tuple[int, ...]:
    """Sizes that the median task can fill."""
    sizes = [_FEWEST_SAMPLES << power for power in range(int(most // _FEWEST_SAMPLES).bit_length())]
    return tuple(sizes[-_MOST_SIZES:]) or (int(most),)

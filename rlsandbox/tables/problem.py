"""A table, checked and split for learning: features, targets and folds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.core.kinds import Kind
from rlsandbox.core.limits import LIMITS
from rlsandbox.tables.copies import Copies, find_copies
from rlsandbox.tables.features import Features, describe_tasks
from rlsandbox.tables.folders import CLASS
from rlsandbox.tables.folds import Integers, assign_folds, assign_folds_within, most_folds
from rlsandbox.tables.leaks import likely_leaks
from rlsandbox.tables.selection import Names, find_columns, select_features
from rlsandbox.tables.table import Table
from rlsandbox.tables.targets import Target, read_target

_SPLIT_THEM = "add --split-copies (split_copies=True)"


@dataclass(frozen=True)
class Problem:
    features: Features
    targets: dict[str, Target]
    fold_of_row: Integers
    """[repeats, rows]: the fold in which each row is tested."""
    seed: int
    group: str | None = None
    groups: Integers | None = None
    original: Integers | None = None
    """Where some rows are copies of others: the first of each row's kind."""
    notes: tuple[str, ...] = ()
    """What a reader of its scores must know: the copies, and likely leaks."""

    @property
    def repeats(self) -> int:
        return len(self.fold_of_row)

    @property
    def folds(self) -> int:
        return int(self.fold_of_row.max()) + 1

    def split(self, repeat: int, fold: int) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Masks of the training rows and the test rows, labelled or not."""
        test = self.fold_of_row[repeat] == fold
        # Groups decide the folds, so a copy may lie in another fold than its original.
        return ~(test if self.original is None else np.isin(self.original, self.original[test])), test

    def fold_seed(self, repeat: int, fold: int) -> int:
        """The same for every learner, and whichever folds were fitted before."""
        return int(np.random.SeedSequence([self.seed, repeat, fold]).generate_state(1)[0] >> 1)

    def sample(self, rows: int, repeat: int) -> "Problem":
        """About so many rows, with each fold's first ones of each class."""
        strata = pd.Series(self.fold_of_row[repeat]).groupby(
            [self.fold_of_row[repeat], *(target.codes for target in self.targets.values() if target.classes)]
        )
        kept = strata.head(math.ceil(rows / strata.ngroups)).index.to_numpy()
        return replace(
            self,
            features=replace(self.features, frame=self.features.frame.iloc[kept]),
            targets={name: replace(target, values=target.values[kept]) for name, target in self.targets.items()},
            fold_of_row=self.fold_of_row[:, kept],
            groups=None if self.groups is None else self.groups[kept],
            original=None if self.original is None else self.original[kept],
        )

    def tasks_without_training(self) -> list[str]:
        """Those that some fold tests, with no labelled row of theirs left to learn from."""
        if self.features.task is None:
            return []
        (target,) = self.targets.values()
        tasks = self.features.frame[self.features.task].to_numpy()[target.labelled]
        folds = pd.DataFrame(self.fold_of_row.T[target.labelled]).groupby(tasks, sort=False).nunique()
        return list(folds.index[(folds == 1).any(axis=1)])

    def describe(self) -> str:
        plan = f"{self.folds} folds, " + ("once" if self.repeats == 1 else f"repeated {self.repeats} times")
        together = f"; rows that share a {self.group!r} stay in one fold" if self.group else ""
        targets = [target.describe() for target in self.targets.values()]
        if task := self.features.task:
            targets.append(describe_tasks(task, self.features.frame[task]))
        return "\n".join([*targets, self.features.describe(), f"Cross-validation: {plan}{together}."])


def make_problem(
    table: Table,
    targets: Names | None,
    *,
    group: str | None = None,
    task: str | None = None,
    drop: Names = (),
    keep: Names = (),
    categories: Names = (),
    texts: Names = (),
    kind: Kind | Mapping[str, Kind] | None = None,
    folds: int | None = None,
    repeats: int | None = None,
    seed: int = 0,
    split_copies: bool = False,
) -> Problem:
    """`kind` is inferred unless it is given, for all targets or by name. So are `folds` and `repeats`."""
    usual = [CLASS] if CLASS in table.labels else []
    names, dropped = find_columns(table, usual if targets is None else targets), find_columns(table, drop)
    if not names:
        levels = [f"{name} (such as {table.columns[name].values.iloc[0]!r})" for name in table.labels]
        raise InputError(f"Name a target (--target). Choose from: {', '.join(levels or table.columns)}.")
    group, task = (None if name is None else table.find(name) for name in (group, task))
    if task:
        require_task_apart(task, names, dropped, group)
    for name in names:
        if name == group or name in dropped:
            role = "the group" if name == group else "dropped"
            raise InputError(f"{name!r} cannot be both a target and {role}. Choose one.")
    kinds = _kinds(table, names, kind)
    checked = [read_target(table, name, kinds.get(name)) for name in names]
    features = select_features(
        table,
        drop=dropped,
        keep=keep,
        categories=categories,
        texts=texts,
        reserved=[*names, *filter(None, [group])],
        task=task,
    )
    groups = None if group is None else _group_numbers(table, group)
    copies = find_copies(table, features, checked)
    original = copies.original if copies.count and not split_copies else None
    units = original if groups is None else groups

    # A large table's scores vary little, and each fit costs more.
    if folds is None:
        can_fill_ten = all(most_folds(target, units) >= 10 for target in checked)
        folds = 10 if len(table) <= 2_000 and can_fill_ten else 5
    if repeats is None:
        repeats = 3 if len(table) <= 10_000 else 1
    seed = whole_number("seed", seed, least=0, most=LIMITS["table_seed"])
    plan = {"folds": whole_number("folds", folds, least=2), "repeats": whole_number("repeats", repeats), "seed": seed}
    try:
        if task and groups is None:
            fold_of_row = assign_folds_within(features.frame[task], checked[0], original, **plan)
        else:
            fold_of_row = assign_folds(checked, units, **plan)
    except InputError as error:
        if units is None or groups is not None:
            raise
        raise InputError(
            f"{error} A row and its copies are one group, and {copies.found()}. "
            f"If they are separate observations, {_SPLIT_THEM}."
            + (
                " If a few files or texts only name conditions, give their column as a category."
                if features.items
                else ""
            )
        ) from None
    notes = copies.describe(_treatment(copies, groups, split_copies))
    notes += [line for target in checked for line in likely_leaks(features, target, np.unique(copies.original))]
    by_name = dict(zip(names, checked, strict=True))
    problem = Problem(features, by_name, fold_of_row, seed, group, groups, original, tuple(notes))
    if groups is not None and original is not None:
        _require_rows_to_learn_from(problem)
    return problem


def _treatment(copies: Copies, groups: Integers | None, split_copies: bool) -> str:
    if split_copies:
        return "They are split like any others, as you asked, so the scores may be too high."
    if groups is not None and (apart := np.count_nonzero(groups != groups[copies.original])):
        return f"{apart:,} of them lie in another group, and no model learns from a copy of a row that it is tested on."
    return "Each stays in one fold with its original."


def _require_rows_to_learn_from(problem: Problem) -> None:
    for repeat, fold in np.ndindex(problem.repeats, problem.folds):
        train, _ = problem.split(repeat, fold)
        for target in problem.targets.values():
            if len(np.unique(target.codes[train & target.labelled])) < max(1, len(target.classes)):
                raise InputError(
                    f"So many rows have copies in another {problem.group!r} that a fold would have too few labels of "
                    f"{target.name!r} to learn from. Remove the copies, or {_SPLIT_THEM}."
                )


def require_task_apart(task: str, targets: list[str], dropped: list[str], group: str | None = None) -> None:
    if len(targets) > 1:
        raise InputError("With a task column, name one target. Several targets are tasks already.")
    if task in (*targets, *dropped):
        raise InputError(f"{task!r} cannot be both the task and {'a target' if task in targets else 'dropped'}.")
    if task == group:
        raise InputError(
            f"{task!r} cannot be both the task and the group: no tested task would have rows to learn from. "
            "A transfer study measures learning on new tasks."
        )


def _kinds(table: Table, names: list[str], kind: Kind | Mapping[str, Kind] | None) -> dict[str, Kind | None]:
    if not isinstance(kind, Mapping):
        return dict.fromkeys(names, kind)
    kinds: dict[str, Kind | None] = {table.find(name): chosen for name, chosen in kind.items()}
    if strays := [name for name in kinds if name not in names]:
        raise InputError(f"A kind is set for {strays[0]!r}, which is not a target. Make it one, or unset it.")
    return kinds


def _group_numbers(table: Table, group: str) -> Integers:
    values = table.columns[group].names
    if values.isna().any():
        raise InputError(
            f"{table.source}, {values.index.name} {values.isna().idxmax()}: the group {group!r} is missing. "
            "Fill it in on every row, so that related rows can be kept together."
        )
    return pd.factorize(values)[0].astype(np.int64)

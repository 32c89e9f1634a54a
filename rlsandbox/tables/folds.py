"""One set of cross-validation folds for all targets and all learners."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import RepeatedStratifiedKFold

from rlsandbox.core.errors import InputError
from rlsandbox.tables.targets import Target

Integers = NDArray[np.int64]


def assign_folds(
    targets: Sequence[Target], groups: Integers | None, *, folds: int, repeats: int, seed: int
) -> Integers:
    """The fold in which each row is tested, [repeats, rows]. Unlabelled rows get one too."""
    first, rows = targets[0], len(targets[0].values)
    for target in targets:
        _require_enough(target, groups, folds)

    assigned = np.empty((repeats, rows), dtype=np.int64)
    if groups is None and len(targets) == 1 and first.classes and first.labelled.all():
        splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=repeats, random_state=seed)
        for number, (_, test) in enumerate(splitter.split(first.codes, first.codes)):
            assigned[number // folds, test] = number % folds
        return assigned

    units = np.arange(rows) if groups is None else pd.factorize(groups)[0]
    counts = np.hstack([_class_counts(target, units) for target in targets])
    for repeat, generator in enumerate(np.random.default_rng(seed).spawn(repeats)):
        assigned[repeat] = _spread(counts, np.bincount(units), folds, generator)[units]
        for target in targets:
            _require_spread(target, assigned[repeat], folds)
    return assigned


def assign_folds_within(
    tasks: pd.Series, target: Target, original: Integers | None, *, folds: int, repeats: int, seed: int
) -> Integers:
    """Like `assign_folds`, but the rows of each class are dealt out task by task, so that every fold has each task.

    A copy goes with its `original`.
    """
    _require_enough(target, original, folds)
    numbers = pd.factorize(tasks)[0]
    first = np.arange(len(numbers)) if original is None else original
    assigned = np.empty((repeats, len(numbers)), dtype=np.int64)
    for own, generator in zip(assigned, np.random.default_rng(seed).spawn(repeats), strict=True):
        places = generator.permutation(numbers.max() + 1)[numbers]
        dealt = pd.unique(first[np.lexsort((generator.random(len(own)), places, target.codes))])
        own[dealt] = np.arange(len(dealt)) % folds
        own[:] = own[first]
        if original is not None:  # with copies, dealing no longer gives every fold its share
            _require_spread(target, own, folds)
    return assigned


def most_folds(target: Target, groups: Integers | None) -> int:
    """How many folds can each test every class of the target (or two of its numbers)."""
    units = np.arange(len(target.values)) if groups is None else groups
    holders = int(np.count_nonzero(_class_counts(target, units), axis=0).min())
    return holders if target.classes else min(holders, int(target.labelled.sum()) // 2)


def _class_counts(target: Target, units: Integers) -> Integers:
    """[units, classes]. A regression's labelled rows are one class."""
    counts = np.zeros((units.max() + 1, max(1, len(target.classes))), dtype=np.int64)
    np.add.at(counts, (units[target.labelled], target.codes[target.labelled]), 1)
    return counts


def _spread(counts: Integers, sizes: Integers, folds: int, generator: np.random.Generator) -> Integers:
    """Give each unit to the fold that most lacks its classes, the units with rare classes first.

    scikit-learn stratifies by one column only. This follows Sechidis et al. (2011), with groups as units.
    """
    shares = counts / counts.sum(axis=0)
    rarity = np.where(counts > 0, np.count_nonzero(counts, axis=0), np.inf).min(axis=1)
    # Large groups go early, but only roughly so: a strict order would make every repeat the same.
    order = np.lexsort((generator.random(len(sizes)), -np.log2(sizes).astype(int), rarity))
    held, rows_held = np.zeros((folds, counts.shape[1])), np.zeros(folds)
    fold_of_unit = np.empty(len(sizes), dtype=np.int64)
    for unit in order:
        fold = np.lexsort((rows_held, held @ shares[unit]))[0]
        fold_of_unit[unit] = fold
        held[fold] += shares[unit]
        rows_held[fold] += sizes[unit]
    return fold_of_unit


def _require_enough(target: Target, groups: Integers | None, folds: int) -> None:
    most = most_folds(target, groups)
    if most >= folds:
        return
    units = np.arange(len(target.values)) if groups is None else groups
    holders = np.count_nonzero(_class_counts(target, units), axis=0)
    count = f"{holders.min()} {'row' if groups is None else 'group'}{'s' * int(holders.min() != 1)}"
    fewer = f"Use {most} folds, or add" if most >= 2 else "Add"
    if not target.classes:
        raise InputError(f"Target {target.name!r} has labels in only {count}, too few for {folds} folds. {fewer} rows.")
    raise InputError(
        f"Class {target.classes[holders.argmin()]!r} of {target.name!r} occurs in only {count}, too few "
        f"for {folds} folds. {fewer} rows, or merge or remove that class. "
        "If the target is a quantity, set the kind to regression."
    )


def _require_spread(target: Target, fold_of_row: Integers, folds: int) -> None:
    present = _class_counts(target, fold_of_row) > 0
    if present.any(axis=1).sum() < folds or present.sum(axis=0).min() < 2:
        raise InputError(
            f"The labels of {target.name!r} could not be spread over {folds} folds that also suit the "
            "other targets and groups. Use fewer folds or fewer targets."
        )

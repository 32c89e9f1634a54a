"""The arms of a transfer study on supervised tasks. A curve is the test score against the number of samples."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from torch import nn

from rlsandbox.core.errors import InputError, limited_list, suggestion, whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.kinds import infer_kind
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.plain import as_plain
from rlsandbox.core.randomness import repeatable
from rlsandbox.envs.families import Role
from rlsandbox.networks.balancing import fixed_weights, make_balancer
from rlsandbox.networks.batches import FEW_TASKS
from rlsandbox.networks.estimator import MultiTaskNetwork
from rlsandbox.networks.pretrained import load_trunk
from rlsandbox.networks.shared_trunk import SharedTrunk
from rlsandbox.networks.sharing import CannotShareError
from rlsandbox.reports.formatting import listed
from rlsandbox.runner import Run
from rlsandbox.studies.table_study import encoder_settings
from rlsandbox.studies.transfer.arms import ARMS, Arm, Protocol, Source, refuse_overlap, refuse_own_sharing
from rlsandbox.studies.transfer.data_families import DataFamily, DataTask
from rlsandbox.studies.transfer.data_scores import Scorer
from rlsandbox.studies.transfer.feature_map import ROWS_SHOWN, TASKS_SHOWN, feature_map
from rlsandbox.studies.transfer.stored import task_tag

_SET_BY_THE_STUDY = ("shared", "pretrained", "frozen", "random_state", "same_target")


class DataProtocol(Protocol):
    unit = "sample"

    def __init__(
        self,
        family: DataFamily,
        estimator: Any,
        settings: dict[str, Any],
        sizes: Iterable[int] | None,
        held_out_sizes: Iterable[int] | None,
    ) -> None:
        self._family, self._estimator, self._settings = family, estimator, settings
        with repeatable(0):
            self._tasks = {role: checked_tasks(family, role, 0) for role in family.roles}
        trained_on = {digest(task.x, task.y): task.name for task in self._tasks["training"]}
        for task in self._tasks.get("held-out", ()):
            if (duplicate := trained_on.get(digest(task.x, task.y))) is not None:
                refuse_overlap(task.name, duplicate)
        usual = _checked_sizes(family.sizes if sizes is None else sizes)
        new = family.held_out_sizes if held_out_sizes is None else held_out_sizes
        self._sizes = {
            role: usual if role != "held-out" or new is None else _checked_sizes(new) for role in family.roles
        }
        self.the_tasks = family.fingerprint()
        self.remarks = [remark for role in family.roles if role != "unrelated" and (remark := self._shortfall(role))]
        given = self._as_given(ARMS["shared"])[0]
        refuse_own_sharing(given.sharing)
        if isinstance(given.trunk, nn.Module):
            self.remarks.append(
                "Every seed started from the same trunk weights, so the intervals leave out the luck of that draw. "
                "Give trunk a function that makes the module, and each seed gets its own."
            )

    def task_names(self, role: Role) -> list[str]:
        return [task.name for task in self._tasks[role]]

    def samples(self, role: Role) -> int:
        return max(true_counts(self._tasks[role], self._sizes[role]))

    def has_log_axis(self, role: Role) -> bool:
        """Whether the sizes grow more nearly by equal factors than by equal steps."""
        steps, factors = np.diff(self._sizes[role]), np.diff(np.log(self._sizes[role]))
        return len(steps) > 1 and bool(factors.std() / factors.mean() < steps.std() / steps.mean())

    def why_not(self, arm: Arm, source: Arm | None) -> str:
        tasks = self._tasks[arm.role]
        if arm.one_task and len(tasks[0].x) < (needed := len(tasks) * self.samples(arm.role)):
            return f"it needs {needed:,} rows of one task, and {tasks[0].name!r} has {len(tasks[0].x):,}."
        if source:
            return "" if _keeps_one_trunk(self._completed(source).sharing) else f"{source.name} trains no single trunk."
        try:  # one epoch on a few rows, so that what does not fit is refused before any run
            estimator = self._completed(arm).set_params(max_epochs=1, balance="equal")
            estimator.set_params(kinds=_kinds(estimator, tasks[:2])).fit(*first_rows(tasks[:2], ROWS_SHOWN))
        except CannotShareError as error:
            return str(error)
        return ""

    def own_rate(self, arm: Arm) -> float | None:
        return self._as_given(arm)[1].get("learning_rate")

    def is_standard(self, arm: Arm) -> bool:
        estimator, given = self._as_given(arm)
        return type(estimator) is MultiTaskNetwork and given.keys() <= {"sharing"}

    def made_of(self, arm: Arm) -> dict[str, object]:
        return {"the learner": self._completed(arm)}

    def identity(self, arm: Arm, rate: float) -> dict[str, Any]:
        estimator, n_tasks = self.work(arm, rate, None).estimator, len(self._tasks[arm.role])
        estimator.set_params(frozen=False).check_settings(n_tasks)
        if not fixed_weights(estimator.balance, n_tasks):
            make_balancer(estimator.balance, n_tasks)
        return {
            "agent": type(estimator).__name__,
            "settings": as_plain(estimator.get_params() | {"frozen": arm.frozen})
            | encoder_settings(self._family.encoders),
            "budget": f"{self.samples(arm.role):,} samples",
            "sizes": list(self._sizes[arm.role]),
        }

    def work(self, arm: Arm, rate: float, source: Source | None) -> "_ArmRun":
        estimator = self._completed(arm).set_params(learning_rate=rate, frozen=arm.frozen)
        tasks, sizes = self._tasks[arm.role], self._sizes[arm.role]
        if arm.one_task:
            tasks, sizes = tasks[:1], (len(tasks) * self.samples(arm.role),)
        return _ArmRun(self._family, arm, estimator, true_counts(tasks, sizes), source)

    def _as_given(self, arm: Arm) -> tuple[MultiTaskNetwork, dict[str, Any]]:
        """The estimator, and the settings that the user has had a say about."""
        estimator = self._estimator if arm.agent is None else arm.agent
        if not isinstance(estimator, MultiTaskNetwork | None):
            name = self._family.name
            raise InputError(f"{name} is supervised, so its agent must be a MultiTaskNetwork, not {estimator!r}.")
        chosen = clone(MultiTaskNetwork() if estimator is None else estimator)
        given = chosen.given_settings() | self._settings | dict(arm.settings)
        for name in given.keys() - chosen.get_params().keys():
            raise InputError(f"MultiTaskNetwork: no setting {name!r}. {suggestion(name, chosen.get_params())}")
        for name in given.keys() & _SET_BY_THE_STUDY:
            if given.pop(name) != getattr(MultiTaskNetwork(), name):
                raise InputError(f"the study sets {name} for each arm. Leave it out.")
        return chosen.set_params(**given), given

    def _completed(self, arm: Arm) -> MultiTaskNetwork:
        estimator, given = self._as_given(arm)
        alone = {} if arm.is_team else {"balance": "equal"}
        estimator.set_params(**self._family.learner_settings() | given | alone, shared=arm.shared)
        return estimator

    def _shortfall(self, role: Role) -> str:
        most = self._sizes[role][-1]
        if not (short := [task.name for task in self._tasks[role] if len(task.x) < most]):
            return ""
        return (
            f"{len(short):,} of the {len(self._tasks[role]):,} {role} tasks had fewer than {most:,} rows to learn "
            f"from, and gave all that they had: {listed(short)}. The curves show the true mean count."
        )


def checked_tasks(family: DataFamily, role: Role, seed: int) -> list[DataTask]:
    tasks = [DataTask(str(name), *map(np.asarray, arrays)) for name, *arrays in family.tasks(role, seed)]
    if not tasks or len({task.name for task in tasks}) < len(tasks):
        raise InputError(f"{family.name} must give one or more {role} tasks, each with a name of its own.")
    for name, x, y, test_x, test_y in tasks:
        if not (0 < len(x) == len(y) and 0 < len(test_x) == len(test_y)):
            counts = f"{len(y)} labels for {len(x)} rows, and {len(test_y)} for {len(test_x)} test rows"
            raise InputError(f"the task {name!r} needs rows of both kinds, each with a label. It has {counts}.")
        if pd.isna(y).any() or pd.isna(test_y).any():
            raise InputError(f"the task {name!r} has missing labels. Leave those rows out.")
        if np.array_equal(x, test_x) and np.array_equal(y, test_y):
            raise InputError(f"the task {name!r} is tested on its training rows. Keep some rows apart.")
    return tasks


def true_counts(tasks: Sequence[DataTask], sizes: Sequence[int]) -> dict[int, int]:
    """The size to ask for, by the mean number of samples that the tasks can then give."""
    rows = np.array([len(task.x) for task in tasks])
    return {round(np.minimum(rows, size).mean()): size for size in sizes}


def first_rows(tasks: Sequence[DataTask], size: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    return {task.name: task.x[:size] for task in tasks}, {task.name: task.y[:size] for task in tasks}


def _checked_sizes(sizes: Iterable[int]) -> tuple[int, ...]:
    given = limited_list("sizes", sizes if isinstance(sizes, Iterable) else [sizes], LIMITS["variants"])
    checked = tuple(whole_number("each size", size) for size in given)
    if not checked or any(later <= earlier for earlier, later in itertools.pairwise(checked)):
        raise InputError(f"sizes must be numbers of samples that rise, such as [8, 16, 32], not {list(checked)}.")
    return checked


def _keeps_one_trunk(sharing: object) -> bool:
    is_own = isinstance(sharing, type) and issubclass(sharing, SharedTrunk)
    return is_own or sharing in ("trunk", "pooled", "conditioned")


def _kinds(estimator: MultiTaskNetwork, tasks: Sequence[DataTask]) -> Any:
    """By all of a task's labels, since its first few could pass for another kind."""
    if isinstance(estimator.kinds, str):
        return estimator.kinds
    labels = {task.name: np.concatenate([task.y, task.test_y]) for task in tasks}
    if estimator.same_target:
        return estimator.kinds or infer_kind(np.concatenate(list(labels.values())))
    return {name: (estimator.kinds or {}).get(name) or infer_kind(values) for name, values in labels.items()}


@dataclass(frozen=True)
class _ArmRun:
    family: DataFamily
    arm: Arm
    estimator: MultiTaskNetwork
    sizes: dict[int, int]
    """As `true_counts` gives them."""
    source: Source | None

    def __call__(self, run: Run) -> dict[str, Any]:
        with repeatable(run.seed):
            return self._perform(run)

    def _perform(self, run: Run) -> dict[str, Any]:
        tasks = checked_tasks(self.family, self.arm.role, run.seed)[: 1 if self.arm.one_task else None]
        if true_counts(tasks, list(self.sizes.values())) != self.sizes:
            raise InputError(f"{self.family.name} must give its tasks as many rows for every seed.")
        trunk = load_trunk(self.source.trunk_for(run)) if self.source else None
        estimator = clone(self.estimator)
        estimator.set_params(random_state=run.seed, pretrained=trunk, kinds=_kinds(estimator, tasks))
        scorer = Scorer(tasks, estimator.kinds, estimator.embed, same_target=self.family.same_target)
        test_rows = {task.name: task.test_x for task in tasks}
        for count, size in list(self.sizes.items())[len(run.metrics.positions("step")) :]:
            # Each fit stands alone, so the log is all the state there is.
            run.pulse(count / (2 * max(self.sizes)), dict)
            rows = first_rows(tasks, size)
            scores = scorer.scores(estimator.fit(*rows).predict(test_rows))
            if count == min(self.sizes):
                run.mark(f"at {count:,} samples", {"the scores": scores})
            run.engine = "compiled" if estimator.accelerated_ else "reference"
            per_task = {task_tag(name): score for name, score in scores.items()}
            run.log(count, {"step": count, "episode": 0, "eval/return": fmean(scores.values()), **per_task})
        if self.arm.shared and _keeps_one_trunk(estimator.sharing):
            estimator.fitted_trunk().save(run.folder.trunk)
        if run.group.search or self.arm.one_task:
            return {}
        if not self.arm.baseline:
            return {"floors": scorer.floors(self.sizes.values())}
        if estimator.sharing == "auto":
            return {"chosen": estimator.sharing_}
        return _insights(estimator, tasks, rows) if self.arm.shared else {}


def _insights(estimator: MultiTaskNetwork, tasks: Sequence[DataTask], rows: tuple[Any, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"cosines": estimator.gradient_cosines(*rows) if 1 < len(tasks) <= FEW_TASKS else None}
    if hasattr(estimator.networks_[0], "task_features"):
        features = estimator.transform({task.name: task.test_x[:ROWS_SHOWN] for task in tasks[:TASKS_SHOWN]})
        found["features"] = feature_map(list(features.values()))
    return found

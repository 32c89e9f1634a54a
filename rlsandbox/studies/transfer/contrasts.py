"""Which arms are held against which, and with what verdict."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.reports.learning_results import by_seed
from rlsandbox.reports.series import Series
from rlsandbox.reports.statistics import Interval, t_interval
from rlsandbox.studies.transfer import measures
from rlsandbox.studies.transfer.arms import CONTROL
from rlsandbox.studies.transfer.stored import ArmDetails, ArmOutputs, task_tag

LINEAR = "a linear model"
_LEADS = ["area", "jumpstart", "final"]


class ArmCurves:
    """One arm's finished runs, among the other arms of its family."""

    def __init__(self, series: Series, family: list["ArmCurves"]) -> None:
        self.series, self.name, self._family = series, series.learner, family
        self.details = ArmDetails.of(series.group)
        self.curves = by_seed(series.scored, "eval/return")
        self.positions = self.curves.columns.to_numpy()

    def peer(self, name: str | None) -> "ArmCurves | None":
        """The arm of this name in the same folder, or else the only one."""
        found = [arm for arm in self._family if arm.series.group.learner == name]
        here = [arm for arm in found if arm.series.root == self.series.root]
        return here[0] if here else found[0] if len(found) == 1 else None

    @property
    def baseline(self) -> "ArmCurves | None":
        return self.peer(self.details.baseline)

    @property
    def control(self) -> "ArmCurves | None":
        return self.peer(CONTROL + self.series.group.learner)

    def area(self, curves: np.ndarray) -> np.ndarray:
        return measures.area(self.positions, curves, log_axis=self.details.log_axis)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each seed: its area, and its first and last score."""
        curves = self.curves.to_numpy()
        rows = np.transpose([self.area(curves), curves[:, 0], curves[:, -1]]) if curves.size else None
        return pd.DataFrame(rows, self.curves.index, _LEADS, dtype=float)

    @cached_property
    def task_areas(self) -> pd.DataFrame:
        """A row for each seed, and a column for each task."""
        tags = list(map(task_tag, self.details.tasks))
        curves = np.array([[run.metrics.values(tag) for tag in tags] for run in self.series.scored])
        return pd.DataFrame(self.area(curves) if curves.size else None, self.curves.index, self.details.tasks)

    @cached_property
    def floors(self) -> dict[str, np.ndarray]:
        """The mean curve of each floor on its tasks."""
        if self.details.baseline:
            return self.baseline.floors if self.baseline else {}
        by_run = [floors for run in self.series.scored if (floors := ArmOutputs.of(run).floors)]
        return {name: np.mean([floors[name] for floors in by_run], axis=0) for name in (by_run[0] if by_run else ())}

    def beats(self, floor: str) -> bool:
        """In its area, or at the end."""
        ahead = self.curves.mean().to_numpy() - self.floors[floor]
        return bool(self.area(ahead) > 0 or ahead[-1] > 0)

    @property
    def has_learned(self) -> bool:
        return all(self.beats(floor) for floor in self.floors if floor != LINEAR)


@dataclass
class Contrast:
    """Two arms, on the seeds that both have finished. Where their tasks differ, their gains are compared."""

    arm: ArmCurves
    baseline: ArmCurves
    p_value: float = math.nan
    verdict: str = "no result"

    @property
    def on_same_tasks(self) -> bool:
        return self.arm.details.role == self.baseline.details.role

    @property
    def is_possible(self) -> bool:
        if any(side.details.pretraining_only for side in (self.arm, self.baseline)) or self.arm is self.baseline:
            return False
        if not self.on_same_tasks:
            return bool(self.arm.baseline and self.baseline.baseline)
        return not self.leads.size or np.array_equal(self.arm.positions, self.baseline.positions)

    @cached_property
    def leads(self) -> pd.DataFrame:
        """A row for each seed: how far the arm is ahead in area, at the start and at the end."""
        first, second = self.arm, self.baseline
        if self.on_same_tasks or not (first.baseline and second.baseline):
            return (first.summary - second.summary).dropna()
        return ((first.summary - first.baseline.summary) - (second.summary - second.baseline.summary)).dropna()

    @property
    def seeds(self) -> int:
        return len(self.leads)

    def lead(self, measure: str = "area") -> Interval:
        return t_interval(self.leads[measure])

    @cached_property
    def speedup(self) -> measures.Speedup:
        if not (self.seeds and self.on_same_tasks):
            return measures.Speedup()
        arm, baseline = (side.curves.loc[self.leads.index].to_numpy() for side in (self.arm, self.baseline))
        return measures.speedup(self.arm.positions, arm, baseline, self.arm.details.threshold)

    @cached_property
    def task_gains(self) -> dict[str, tuple[Interval, float, str]]:
        """Against the arm's own baseline: each task's gain in area, its p-value and its verdict."""
        if not self.seeds or self.baseline is not self.arm.baseline:
            return {}
        gains = list((self.arm.task_areas - self.baseline.task_areas).dropna().to_numpy().T)
        tests = zip(self.arm.details.tasks, gains, measures.judged(gains), strict=True)
        return {name: (t_interval(gain), *test) for name, gain, test in tests}

    @property
    def harmed(self) -> list[str]:
        return [name for name, (*_, verdict) in self.task_gains.items() if verdict == "hurt"]


def by_family(all_series: Iterable[Series]) -> dict[str, list[ArmCurves]]:
    families: dict[str, list[ArmCurves]] = {}
    for series in all_series:
        family = families.setdefault(series.problem, [])
        family.append(ArmCurves(series, family))
    return families


def schemes(arms: Sequence[ArmCurves]) -> list[ArmCurves]:
    """The ways of sharing among the training tasks."""
    return [arm for arm in arms if arm.details.shares and arm.details.role == "training"]


def judged_contrasts(arms: Sequence[ArmCurves], extra: Sequence[tuple[ArmCurves, ArmCurves]] = ()) -> list[Contrast]:
    """Each arm against its baseline, its control and the user's choice, and the schemes against one another."""
    asked = [*extra, *((arm, arm.peer(name)) for arm in arms for name in arm.details.rivals)]
    usual = [
        *((later, earlier) for earlier, later in itertools.combinations(schemes(arms), 2)),
        *((arm, arm.control) for arm in arms if arm.details.baseline),
    ]
    pairs = [*((arm, arm.baseline) for arm in arms), *(pair for pair in usual if pair[::-1] not in asked), *asked]
    contrasts = [Contrast(arm, other) for arm, other in dict.fromkeys(pairs) if other]
    for first, second in extra:
        if not Contrast(first, second).is_possible:
            raise InputError(f"{first.name!r} and {second.name!r} have no curves or gains that can be compared.")
    contrasts = [contrast for contrast in contrasts if contrast.is_possible]
    tested = [contrast for contrast in contrasts if contrast.seeds]
    for contrast, test in zip(tested, measures.judged([each.leads["area"].to_numpy() for each in tested]), strict=True):
        contrast.p_value, contrast.verdict = test
        if not (contrast.arm.has_learned or contrast.baseline.has_learned):
            contrast.verdict = "neither learned"
    return contrasts

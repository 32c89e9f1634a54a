"""Cross-validation as jobs. A run is one repeat, which its seed numbers, and it checkpoints between folds."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from rlsandbox.core.fingerprints import digest
from rlsandbox.core.plain import as_plain, holds_object, stand_in
from rlsandbox.core.randomness import repeatable
from rlsandbox.records.manifest import Conditions, Group
from rlsandbox.runner import Job, Run
from rlsandbox.studies.comparison.stored import FoldScores, ModelDetails, RepeatOutputs, TargetDetails
from rlsandbox.studies.table_study import encoder_settings, features_digest, vectors_digest
from rlsandbox.tables.learners import TableLearner
from rlsandbox.tables.metrics import metrics_for
from rlsandbox.tables.problem import Problem
from rlsandbox.tables.scoring import FoldResult, score_fold

if TYPE_CHECKING:
    from rlsandbox.networks.estimator import MultiTaskNetwork

_OPENING_ROWS = 300
"""The opening of a run is a fold of about this many rows, as a whole fold may take minutes."""


class FoldJobs:
    """Makes jobs that share one problem, and so its folds."""

    def __init__(self, problem: Problem, metric: str | None, encoders: dict[str, Any]) -> None:
        self._problem, self._metric, self._encoders = problem, metric, encoders
        self._vectors = vectors_digest(problem.features)
        targets = [(target.name, target.classes, target.values) for target in problem.targets.values()]
        data = {
            "features": features_digest(problem.features),
            "targets": digest(targets),
            "groups": digest(problem.groups),
        } | ({"task": problem.features.task} if problem.features.task else {})
        data |= {} if problem.original is None else {"copies kept together": digest(problem.original)}
        self._protocol = Conditions(budget=f"{problem.folds} folds", inputs={"data": data, "seed": problem.seed})

    def for_learner(self, learner: TableLearner, target: str) -> Job:
        return self._job(learner, _LearnerRun(self._problem, [target], learner))

    def for_network(self, learner: TableLearner) -> Job:
        return self._job(learner, _NetworkRun(self._problem, list(self._problem.targets), learner))

    def _job(self, learner: TableLearner, work: "_FoldRun") -> Job:
        identity = {
            **self._protocol.inputs,
            "budget": self._protocol.budget,
            "agent": type(learner.estimator).__name__,
            "settings": _settings(learner.estimator) | encoder_settings(self._encoders),
        }
        targets = [TargetDetails(name=name, classes=list(self._problem.targets[name].classes)) for name in work.targets]
        metrics = metrics_for(len(targets[0].classes))
        metric = self._metric if self._metric in metrics else metrics[0]
        group = Group(
            problem=" + ".join(work.targets),
            learner=learner.name,
            identity=identity,
            protocol=self._protocol,
            headline=f"score/{metric}" + (f"/{work.targets[0]}" if len(targets) > 1 else ""),
            details=ModelDetails(targets=targets, baseline=learner.baseline).model_dump(),
            seeds=list(range(self._problem.repeats)),
        )
        return Job(group, work, {"the model": learner.estimator} | self._vectors)


@dataclass(frozen=True)
class _FoldRun(ABC):
    problem: Problem
    targets: list[str]
    learner: TableLearner

    @abstractmethod
    def score(self, repeat: int, fold: int) -> list[FoldResult]:
        """A result for each target."""

    def __call__(self, run: Run) -> dict[str, Any]:
        done = RepeatOutputs.model_validate(run.saved) if run.saved else RepeatOutputs(folds=[])
        is_small = len(self.problem.features.frame) < 2 * _OPENING_ROWS
        if not (is_small or run.opening):
            run.mark("on a few rows", self._on_few_rows(run.seed))
        for fold in range(len(done.folds), self.problem.folds):
            with repeatable(self.problem.fold_seed(run.seed, fold)):
                done.folds.append(list(map(self._flattened, self.score(run.seed, fold))))
            run.log(fold + 1, self._scalars(done.folds))
            if is_small and fold == 0:
                run.mark("in the first fold", self._scalars(done.folds))
            run.pulse((fold + 1) / self.problem.folds, done.model_dump)
        return done.model_dump()

    def _on_few_rows(self, repeat: int) -> dict[str, float]:
        few = replace(self, problem=self.problem.sample(_OPENING_ROWS, repeat))
        # A model that cannot do with so few has no opening to speak of. Real faults show in the real folds.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"), repeatable(repeat):
            return self._scalars([list(map(self._flattened, few.score(repeat, 0)))])
        return {}

    def _scalars(self, done: list[list[FoldScores]]) -> dict[str, float]:
        """TensorBoard's HParams tab shows a tag's last value, so score/ holds the mean of the folds so far."""
        scalars: dict[str, float] = {}
        for target, records in zip(self.targets, zip(*done, strict=True), strict=True):
            suffix = f"/{target}" if len(self.targets) > 1 else ""
            scalars |= {f"fold/{metric}{suffix}": value for metric, value in records[-1].metrics.items()}
            for metric in dict.fromkeys(metric for record in records for metric in record.metrics):
                values = [record.metrics[metric] for record in records if metric in record.metrics]
                scalars[f"score/{metric}{suffix}"] = float(np.mean(values))
        return scalars

    def _flattened(self, result: FoldResult) -> FoldScores:
        times = {"fit_seconds": result.fit_seconds, "predict_seconds": result.predict_seconds}
        return FoldScores(
            train_rows=result.train_rows,
            test_rows=result.test_rows,
            converged=result.converged,
            chosen=result.chosen,
            metrics=result.score.metrics | times,
            confusion=result.score.confusion,
            roc=result.score.roc,
            mistakes=result.score.mistakes if self.problem.features.has_items else None,
        )


class _LearnerRun(_FoldRun):
    def score(self, repeat: int, fold: int) -> list[FoldResult]:
        return [score_fold(self.problem, self.learner, target, repeat, fold) for target in self.targets]


class _NetworkRun(_FoldRun):
    def score(self, repeat: int, fold: int) -> list[FoldResult]:
        from rlsandbox.tables.network_scoring import score_network_fold, score_tasks_fold

        network: MultiTaskNetwork = self.learner.estimator
        if self.problem.features.task:
            return [score_tasks_fold(self.problem, network, repeat, fold)]
        return score_network_fold(self.problem, network, repeat, fold)


def _settings(estimator: BaseEstimator) -> dict[str, Any]:
    """A pipeline's steps are one digest: their own settings follow by name, and are easier to read so."""
    settings = as_plain(estimator.get_params())
    return {
        name: stand_in(value) if isinstance(value, list) and holds_object(value) else value
        for name, value in settings.items()
    }

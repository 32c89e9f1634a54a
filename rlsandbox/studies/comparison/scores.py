"""The models that were scored on one target with the same folds, and which of them can be told apart."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.reports.series import Series
from rlsandbox.reports.statistics import ALPHA, holm
from rlsandbox.studies.comparison.fold_statistics import FoldTest, corrected_t_test
from rlsandbox.studies.comparison.stored import FoldScores, ModelDetails, RepeatOutputs
from rlsandbox.tables.metrics import HIGHER_IS_BETTER, metrics_for

DUMMY = "dummy"
TIMES = ["fit_seconds", "predict_seconds"]


@dataclass
class ModelScores:
    """One model on one target."""

    series: Series
    folds: dict[tuple[int, int], FoldScores]
    """By repeat and fold. Empty if any run failed."""

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        """A row for each fold and a column for each metric and time. NaN where a metric is undefined."""
        return pd.DataFrame([fold.metrics for fold in self.folds.values()], index=pd.Index(list(self.folds)))

    @property
    def baseline(self) -> str | None:
        return ModelDetails.of(self.series.group).baseline

    @property
    def tells_mistakes(self) -> bool:
        return any(fold.mistakes is not None for fold in self.folds.values())

    @property
    def seconds(self) -> float:
        """The median, since a process's first fold also pays for loading code."""
        return float(self.by_fold[TIMES].median().sum())

    @property
    def confusion(self) -> np.ndarray:
        """[true class, predicted class]: rows of the table, averaged over the repeats."""
        counts = np.array([fold.confusion for fold in self.folds.values()])
        return np.asarray(counts.sum(axis=0) / len(self.series.scored))

    @property
    def roc(self) -> np.ndarray | None:
        curves = [fold.roc for fold in self.folds.values() if fold.roc is not None]
        return np.mean(curves, axis=0) if curves else None


@dataclass(frozen=True)
class Recommendation:
    metric: str
    best: str
    tied: list[str]
    """The other models that are not distinguishable from the best, better ones first."""
    fastest: str
    """Of the best and those tied with it."""
    p_values: dict[str, float]
    """Of each other model against the best."""
    clearly_worse: list[str]
    """Those that are still worse after Holm's correction for the number of models."""


@dataclass
class TargetScores:
    """The models that were scored on one target, with the same data and folds."""

    name: str
    classes: list[str]
    models: dict[str, ModelScores] = field(default_factory=dict)

    @property
    def metrics(self) -> list[str]:
        return metrics_for(len(self.classes))

    def metric_or_default(self, metric: str | None) -> str:
        return metric if metric in self.metrics else self.metrics[0]

    def find(self, model: str) -> ModelScores:
        scored = [name for name, scores in self.models.items() if scores.folds]
        if model not in scored:
            raise InputError(f"No scores of {model!r} for {self.name!r}. {suggestion(model, scored)}")
        return self.models[model]

    def ranking(self, metric: str) -> dict[str, float]:
        """The mean of each model that has this metric, best first."""
        means = {name: each.by_fold[metric].mean() for name, each in self.models.items() if metric in each.by_fold}
        return dict(sorted(means.items(), key=lambda item: item[1], reverse=HIGHER_IS_BETTER[metric]))

    def advantage(self, model: str, other: str, metric: str) -> FoldTest:
        """How much better `model` is, over the folds that both have. Above 0 is better, whatever the metric."""
        first, second = self.models[model], self.models[other]
        differences = (first.by_fold[metric] - second.by_fold[metric]).dropna()
        test = sum(fold.test_rows for fold in first.folds.values())
        train = sum(fold.train_rows for fold in first.folds.values())
        return corrected_t_test(differences if HIGHER_IS_BETTER[metric] else 0 - differences, test / train)

    def recommend(self, metric: str) -> Recommendation | None:
        if not (ranking := self.ranking(metric)):
            return None
        best, *others = ranking
        p_values = {other: self.advantage(best, other, metric).p_value for other in others}
        # Ties go by the plain p-values: with Holm's, each added model would let a poorer one be recommended.
        tied = [name for name, p_value in p_values.items() if math.isnan(p_value) or p_value >= ALPHA]
        fastest = min([best, *tied], key=lambda name: self.models[name].seconds)
        worse = [name for name, p_value in zip(others, holm(list(p_values.values())), strict=True) if p_value < ALPHA]
        return Recommendation(metric, best, tied, fastest, p_values, worse)


def scores_by_target(all_series: Iterable[Series]) -> list[TargetScores]:
    """A network's series counts for each of its targets. With other data or folds, a target is another one."""
    found: dict[tuple[str, str], TargetScores] = {}
    for series in all_series:
        for position, target in enumerate(ModelDetails.of(series.group).targets):
            key = target.name, series.group.protocol.model_dump_json()
            folds = {
                (run.seed, fold): by_target[position]
                for run in series.scored
                for fold, by_target in enumerate(RepeatOutputs.of(run).folds)
            }
            scores = found.setdefault(key, TargetScores(target.name, target.classes))
            scores.models[series.learner] = ModelScores(series, folds)
    for name in {name for name, _ in found}:
        namesakes = [scores for (other, _), scores in found.items() if other == name]
        for number, scores in enumerate(namesakes if len(namesakes) > 1 else [], start=1):
            scores.name += f" (set-up {number})"
    return list(found.values())

"""The results of comparing models on a table."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.reports import formatting
from rlsandbox.reports.report import Chart, Gallery, ReportTable
from rlsandbox.reports.statistics import ALPHA, holm
from rlsandbox.studies.comparison.mistakes import gallery_of, mistakes_of
from rlsandbox.studies.comparison.scores import DUMMY, TIMES, Recommendation, TargetScores, scores_by_target
from rlsandbox.studies.comparison.stored import ComparisonDetails, ModelDetails, RepeatOutputs
from rlsandbox.studies.previews import Previews
from rlsandbox.studies.table_results import TableResults
from rlsandbox.tables.metrics import HIGHER_IS_BETTER

ENOUGH_FOLDS = 10
"""Over all repeats. With fewer, the test misses even large differences."""
RARE_CLASS = 0.25
"""Its rows, as a share of the commonest class's."""


class ComparisonResults(TableResults):
    study = "comparison"
    csv_names = ("comparison.csv", "gains.csv")

    @cached_property
    def details(self) -> ComparisonDetails:
        return ComparisonDetails.of(self.manifest)

    @cached_property
    def targets(self) -> list[TargetScores]:
        return scores_by_target(self.series)

    def scores(self) -> pd.DataFrame:
        """Every fold's value of every metric and time."""
        rows = [
            (target.name, model, repeat, fold, metric, value)
            for target in self.targets
            for model, scores in target.models.items()
            for (repeat, fold), record in scores.folds.items()
            for metric, value in record.metrics.items()
        ]
        return pd.DataFrame(rows, columns=["target", "model", "repeat", "fold", "metric", "value"])

    def summary(self) -> pd.DataFrame:
        """The mean and standard deviation over folds. A model with a failed run has one row, without a mean."""
        rows: list[tuple[Any, ...]] = []
        for target in self.targets:
            for model, scores in target.models.items():
                failed = len(scores.series.having("failed"))
                rows += [
                    (target.name, model, metric, values.mean(), values.std(), values.count(), failed)
                    for metric, values in scores.by_fold.items()
                ] or [(target.name, model, self._metric(target), math.nan, math.nan, 0, failed)]
        return pd.DataFrame(rows, columns=["target", "model", "metric", "mean", "std", "folds", "failed"])

    def recommendation(self, target: str | None = None, *, metric: str | None = None) -> Recommendation:
        """The best model, those tied with it and the fastest of them, by the study's metric or by another."""
        scores = self._find_target(target)
        if metric is not None and metric not in scores.metrics:
            raise InputError(f"No metric {metric!r} for {scores.name!r}. {suggestion(metric, scores.metrics)}")
        metric = metric or self._metric(scores)
        if (found := scores.recommend(metric)) is None:
            raise InputError(f"No model has {metric} scores for {scores.name!r}. Finish the runs, or use another.")
        return found

    def gains(self) -> pd.DataFrame:
        """What pretraining, a shared trunk or unlabelled rows add to the same model without. Above 0 is better."""
        rows = [
            (target.name, model, baseline, metric, *target.advantage(model, baseline, metric))
            for target in self.targets
            for metric in [self._metric(target)]
            for model, scores in target.models.items()
            if (baseline := scores.baseline) and {model, baseline} <= target.ranking(metric).keys()
        ]
        gains = pd.DataFrame(rows, columns=["target", "model", "baseline", "metric", "gain", "ci_low", "ci_high", "p"])
        return gains.assign(p=holm(gains["p"]))

    def confusion(self, model: str, target: str | None = None) -> pd.DataFrame:
        """The table's rows by true class (down) and predicted class (across), averaged over the repeats."""
        scores = self._find_target(target)
        if not scores.classes:
            raise InputError(f"{scores.name!r} is a quantity, so it has no confusion matrix.")
        classes = pd.Index(scores.classes)
        return pd.DataFrame(scores.find(model).confusion, classes.rename("true"), classes.rename("predicted"))

    def mistakes(self, model: str, target: str | None = None) -> pd.DataFrame:
        """The images, sounds or texts that `model` got most wrong, by their row of data, counted from 1."""
        scores = self._find_target(target)
        if not scores.find(model).tells_mistakes:
            raise InputError(
                "Mistakes are kept for tables of images, sounds or texts, by models that rank the classes."
            )
        return mistakes_of(scores, model, self._previews(scores))

    def title(self) -> str:
        return f"Predicting {formatting.listed([target.name for target in self.targets])} from {self.details.table}"

    def findings(self) -> list[str]:
        sentences = [sentence for target in self.targets for sentence in self._advice(target)]
        sentences += [_gain_in_words(gain) for gain in self.gains().itertuples()]
        for series in self.series:
            folds = [fold[0] for run in series.scored for fold in RepeatOutputs.of(run).folds]
            if chosen := Counter(fold.chosen for fold in folds if fold.chosen):
                counts = [f"{name} in {count}" for name, count in chosen.most_common()]
                sentences.append(f"{series.learner} chose {formatting.listed(counts)} of {len(folds)} folds.")
        unconverged = [
            model
            for target in self.targets
            for model, scores in target.models.items()
            if not all(fold.converged for fold in scores.folds.values())
        ]
        if unconverged:
            sentences.append(
                f"Stopped before converging, in some folds: {formatting.listed(list(dict.fromkeys(unconverged)))}."
            )
        return [*sentences, *self.details.remarks]

    def main_table(self) -> ReportTable:
        rows = [row for target in self.targets for row in self._rows(target)]
        order = dict.fromkeys(name for target in self.targets for name in (self._metric(target), *target.metrics))
        cells = pd.DataFrame(rows, columns=["target", "model", "against the best", *order, "fit ms", "predict ms"])
        cells = cells.dropna(axis="columns", how="all")
        caption = (
            "Means over all folds, best first; the ranking metric has its standard deviation in brackets. Times are "
            "medians for one fold. Tied means not distinguishable by the corrected resampled t-test. "
            "Likely worse means that the difference does not survive Holm's correction for the number of models."
        )
        return ReportTable(
            "Models", caption, cells.fillna("-").drop(columns=["target"] if len(self.targets) == 1 else [])
        )

    def other_tables(self) -> list[ReportTable]:
        gains = self.gains()
        if gains.empty:
            return self.accounts()
        cells = gains[["target", "model", "baseline", "metric"]].assign(
            gain=list(map(formatting.interval, gains["gain"], gains["ci_low"], gains["ci_high"])),
            p=gains["p"].map(formatting.p_value),
        )
        caption = "Above 0 is better, with a 95% interval. The p-values are Holm-corrected; the intervals are not."
        return [ReportTable("Gains", caption, cells), *self.accounts()]

    def charts(self) -> list[Chart]:
        from rlsandbox.studies.comparison.figures import target_charts

        models = [series.learner for series in self.series]
        return [chart for target in self.targets for chart in target_charts(target, self._metric(target), models)]

    def galleries(self) -> list[Gallery]:
        return [
            each for target in self.targets for each in gallery_of(target, self._metric(target), self._previews(target))
        ]

    def csv_files(self) -> dict[str, pd.DataFrame]:
        has_baselines = any(ModelDetails.of(series.group).baseline for series in self.series)
        return {"comparison.csv": self.summary()} | ({"gains.csv": self.gains()} if has_baselines else {})

    def _previews(self, target: TargetScores) -> Previews:
        group = next(iter(target.models.values())).series.group
        return Previews.find(self.folders, group.protocol.inputs["data"]["features"])

    def _metric(self, target: TargetScores) -> str:
        return target.metric_or_default(self.details.metric)

    def _find_target(self, name: str | None) -> TargetScores:
        by_name = {target.name: target for target in self.targets}
        if name is None and len(by_name) == 1:
            return self.targets[0]
        if name not in by_name:
            raise InputError(f"Name one of these results' targets. {suggestion(name or '', by_name)}")
        return by_name[name]

    def _advice(self, target: TargetScores) -> Iterator[str]:
        metric = self._metric(target)
        subject = f"{target.name} ({'classification' if target.classes else 'regression'})"
        if (found := target.recommend(metric)) is None:
            yield f"{subject}: no model has been scored by {metric}, so none is ranked."
            return
        ranking, extreme = target.ranking(metric), "highest" if HIGHER_IS_BETTER[metric] else "lowest"
        lead = f"{subject}: {found.best} has the {extreme} {metric}, {formatting.number(ranking[found.best])}."
        if found.tied:
            lead += f" Not distinguishable from it: {formatting.listed(found.tied, most=len(found.tied))}."
        if len(ranking) == 1:
            yield f"{lead} There is no other model to compare it with."
        elif DUMMY in ranking and DUMMY not in found.clearly_worse:
            yield f"{lead} {_why_none_is_recommended(target, found)}"
        else:
            score = formatting.number(ranking[found.fastest])
            reason = f"the fastest of these, at {score}" if found.tied else "as no other is tied with it"
            yield f"{lead} Recommended: {found.fastest}, {reason}."
        if unranked := [name for name, each in target.models.items() if each.folds and name not in ranking]:
            yield f"Not ranked for {target.name}, having no {metric}: {formatting.listed(unranked)}."

    def _rows(self, target: TargetScores) -> Iterator[dict[str, str]]:
        metric = self._metric(target)
        found = target.recommend(metric)
        for model in dict.fromkeys([*target.ranking(metric), *target.models]):
            scores, row = target.models[model], {"target": target.name, "model": model}
            if not scores.folds:
                yield row | {"against the best": "failed" if scores.series.having("failed") else "unfinished"}
                continue
            row |= {str(name): formatting.number(mean) for name, mean in scores.by_fold.mean().items()}
            row |= {time.replace("_seconds", " ms"): f"{1e3 * scores.by_fold[time].median():,.1f}" for time in TIMES}
            if found and metric in row:
                spread = (scores.by_fold[metric] - scores.by_fold[metric].min()).std()  # exactly 0 for equal scores
                row[metric] += f" ({formatting.number(spread)})"
                row["against the best"] = _standing(model, found)
            yield row


def _why_none_is_recommended(target: TargetScores, found: Recommendation) -> str:
    dummy = target.models[DUMMY]
    if found.best != DUMMY and len(dummy.folds) < ENOUGH_FOLDS:
        score = formatting.number(target.ranking(found.metric)[DUMMY])
        reason = (
            f"{len(dummy.folds)} folds are too few to tell whether that beats the dummy's {score}, so no model is "
            "recommended. Use more folds or repeats."
        )
    else:
        reason = "No model clearly beats the dummy, which ignores the features, so none is recommended."
    if found.metric == "accuracy" and (sizes := dummy.confusion.sum(axis=1)).min() < RARE_CLASS * sizes.max():
        reason += f" The class {target.classes[sizes.argmin()]!r} is rare, so rank by roc_auc."
    return reason


def _standing(model: str, found: Recommendation) -> str:
    if model == found.best:
        return "best"
    standing = "tied" if model in found.tied else "worse" if model in found.clearly_worse else "likely worse"
    return f"{standing}, p {formatting.p_value(found.p_values[model])}"


def _gain_in_words(gain: Any) -> str:
    relation = "not distinguishable from" if not gain.p < ALPHA else "better than" if gain.gain > 0 else "worse than"
    size = formatting.interval(gain.gain, gain.ci_low, gain.ci_high)
    doubt = ", which does not survive Holm's correction" if gain.ci_low * gain.ci_high > 0 and gain.p >= ALPHA else ""
    return f"{gain.target}: {gain.model} is {relation} {gain.baseline}, with a gain in {gain.metric} of {size}{doubt}."

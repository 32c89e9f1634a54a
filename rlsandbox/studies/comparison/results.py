"""The results of comparing models on a table."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.reports import formatting
from rlsandbox.reports.report import Chart, Table
from rlsandbox.reports.statistics import ALPHA, holm
from rlsandbox.studies.comparison.scores import DUMMY, TIMES, Contest, Recommendation, gather_contests
from rlsandbox.studies.table_results import TableResults
from rlsandbox.tables.metrics import HIGHER_IS_BETTER


class ComparisonResults(TableResults):
    study = "comparison"

    @cached_property
    def contests(self) -> list[Contest]:
        return gather_contests(self.series)

    def scores(self) -> pd.DataFrame:
        """Every fold's value of every metric and time."""
        rows = [
            (contest.target, model, repeat, fold, metric, value)
            for contest in self.contests
            for model, entrant in contest.entrants.items()
            for (repeat, fold), record in entrant.folds.items()
            for metric, value in record["metrics"].items()
        ]
        return pd.DataFrame(rows, columns=["target", "model", "repeat", "fold", "metric", "value"])

    def summary(self) -> pd.DataFrame:
        """The mean and standard deviation over folds. A model with a failed run has one row, without a mean."""
        rows: list[tuple[Any, ...]] = []
        for contest in self.contests:
            for model, entrant in contest.entrants.items():
                failed = len(entrant.series.having("failed"))
                rows += [
                    (contest.target, model, metric, values.mean(), values.std(), values.count(), failed)
                    for metric, values in entrant.scores.items()
                ] or [(contest.target, model, self._metric(contest), math.nan, math.nan, 0, failed)]
        return pd.DataFrame(rows, columns=["target", "model", "metric", "mean", "std", "folds", "failed"])

    def recommendation(self, target: str | None = None, *, metric: str | None = None) -> Recommendation:
        """The best model, those tied with it and the fastest of them, by the study's metric or by another."""
        contest = self._contest(target)
        if metric is not None and metric not in contest.metrics:
            raise InputError(f"No metric {metric!r} for {contest.target!r}. {suggestion(metric, contest.metrics)}")
        metric = metric or self._metric(contest)
        if (found := contest.recommend(metric)) is None:
            raise InputError(f"No model has {metric} scores for {contest.target!r}. Finish the runs, or use another.")
        return found

    def gains(self) -> pd.DataFrame:
        """What sharing a trunk, or using unlabelled rows, adds to the same model without. Above 0 is better."""
        rows = [
            (contest.target, model, baseline, metric, *contest.advantage(model, baseline, metric))
            for contest in self.contests
            for metric in [self._metric(contest)]
            for model, entrant in contest.entrants.items()
            if {model, baseline := entrant.series.group.notes["baseline"]} <= contest.ranking(metric).keys()
        ]
        gains = pd.DataFrame(rows, columns=["target", "model", "baseline", "metric", "gain", "ci_low", "ci_high", "p"])
        return gains.assign(p=holm(gains["p"]))

    def confusion(self, model: str, target: str | None = None) -> pd.DataFrame:
        """The table's rows by true class (down) and predicted class (across), averaged over the repeats."""
        contest = self._contest(target)
        if not contest.classes:
            raise InputError(f"{contest.target!r} is a quantity, so it has no confusion matrix.")
        classes = pd.Index(contest.classes)
        return pd.DataFrame(contest.find(model).confusion, classes.rename("true"), classes.rename("predicted"))

    def title(self) -> str:
        return (
            f"Predicting {formatting.listed([contest.target for contest in self.contests])} from {self.notes['table']}"
        )

    def findings(self) -> list[str]:
        sentences = [sentence for contest in self.contests for sentence in self._advice(contest)]
        sentences += [_gain_in_words(gain) for gain in self.gains().itertuples()]
        hasty = [
            model
            for contest in self.contests
            for model, entrant in contest.entrants.items()
            if not all(fold["converged"] for fold in entrant.folds.values())
        ]
        if hasty:
            sentences.append(
                f"Stopped before converging, in some folds: {formatting.listed(list(dict.fromkeys(hasty)))}."
            )
        return [*sentences, *self.notes["remarks"]]

    def main_table(self) -> Table:
        rows = [row for contest in self.contests for row in self._rows(contest)]
        order = dict.fromkeys(name for contest in self.contests for name in (self._metric(contest), *contest.metrics))
        cells = pd.DataFrame(rows, columns=["target", "model", "against the best", *order, "fit ms", "predict ms"])
        cells = cells.dropna(axis="columns", how="all")
        caption = (
            "Means over all folds, best first; the ranking metric has its standard deviation in brackets. Times are "
            "medians for one fold. Tied means not distinguishable by the corrected resampled t-test. "
            "Likely worse means that the difference does not survive Holm's correction for the number of models."
        )
        return Table("Models", caption, cells.fillna("-").drop(columns=["target"] if len(self.contests) == 1 else []))

    def other_tables(self) -> list[Table]:
        gains = self.gains()
        if gains.empty:
            return self.accounts()
        cells = gains[["target", "model", "baseline", "metric"]].assign(
            gain=list(map(formatting.interval, gains["gain"], gains["ci_low"], gains["ci_high"])),
            p=gains["p"].map(formatting.p_value),
        )
        caption = "Above 0 is better, with a 95% interval. The p-values are Holm-corrected; the intervals are not."
        return [Table("Gains", caption, cells), *self.accounts()]

    def charts(self) -> list[Chart]:
        from rlsandbox.reports.figures import styles as styles_of
        from rlsandbox.studies.comparison import figures

        styles = styles_of(series.learner for series in self.series)
        return [chart for contest in self.contests for chart in figures.charts(contest, self._metric(contest), styles)]

    def csv_files(self) -> dict[str, pd.DataFrame]:
        has_baselines = any(series.group.notes["baseline"] for series in self.series)
        return {"comparison.csv": self.summary()} | ({"gains.csv": self.gains()} if has_baselines else {})

    def _metric(self, contest: Contest) -> str:
        return contest.metric_or_default(self.notes["metric"])

    def _contest(self, target: str | None) -> Contest:
        by_target = {contest.target: contest for contest in self.contests}
        if target is None and len(by_target) == 1:
            return self.contests[0]
        if target not in by_target:
            raise InputError(f"Name one of these results' targets. {suggestion(target or '', by_target)}")
        return by_target[target]

    def _advice(self, contest: Contest) -> Iterator[str]:
        metric = self._metric(contest)
        subject = f"{contest.target} ({'classification' if contest.classes else 'regression'})"
        if (found := contest.recommend(metric)) is None:
            yield f"{subject}: no model has been scored by {metric}, so none is ranked."
            return
        ranking, extreme = contest.ranking(metric), "highest" if HIGHER_IS_BETTER[metric] else "lowest"
        lead = f"{subject}: {found.best} has the {extreme} {metric}, {formatting.number(ranking[found.best])}."
        if found.tied:
            lead += f" Not distinguishable from it: {formatting.listed(found.tied, most=len(found.tied))}."
        if len(ranking) == 1:
            yield f"{lead} There is no other model to compare it with."
        elif DUMMY in ranking and DUMMY not in found.clearly_worse:
            hint = " If one class is rare, rank by roc_auc." if metric == "accuracy" else ""
            yield f"{lead} No model clearly beats the dummy, which ignores the features, so none is recommended.{hint}"
        else:
            score = formatting.number(ranking[found.fastest])
            reason = f"the fastest of these, at {score}" if found.tied else "as no other is tied with it"
            yield f"{lead} Recommended: {found.fastest}, {reason}."
        if unranked := [name for name, each in contest.entrants.items() if each.folds and name not in ranking]:
            yield f"Not ranked for {contest.target}, having no {metric}: {formatting.listed(unranked)}."

    def _rows(self, contest: Contest) -> Iterator[dict[str, str]]:
        metric = self._metric(contest)
        found = contest.recommend(metric)
        for model in dict.fromkeys([*contest.ranking(metric), *contest.entrants]):
            entrant, row = contest.entrants[model], {"target": contest.target, "model": model}
            if not entrant.folds:
                yield row | {"against the best": "failed" if entrant.series.having("failed") else "unfinished"}
                continue
            row |= {str(name): formatting.number(mean) for name, mean in entrant.scores.mean().items()}
            row |= {time.replace("_seconds", " ms"): f"{1e3 * entrant.scores[time].median():,.1f}" for time in TIMES}
            if found and metric in row:
                row[metric] += f" ({formatting.number(entrant.scores[metric].std())})"
                row["against the best"] = _standing(model, found)
            yield row


def _standing(model: str, found: Recommendation) -> str:
    if model == found.best:
        return "best"
    standing = "tied" if model in found.tied else "worse" if model in found.clearly_worse else "likely worse"
    return f"{standing}, p {formatting.p_value(found.p_values[model])}"


def _gain_in_words(gain: Any) -> str:
    relation = "not distinguishable from" if not gain.p < ALPHA else "better than" if gain.gain > 0 else "worse than"
    size = formatting.interval(gain.gain, gain.ci_low, gain.ci_high)
    return f"{gain.target}: {gain.model} is {relation} {gain.baseline}, with a gain in {gain.metric} of {size}."

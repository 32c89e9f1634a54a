"""The results of a `TransferStudy`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports import formatting
from rlsandbox.reports.learning_results import LearningResults, by_seed
from rlsandbox.reports.report import Chart, ReportTable
from rlsandbox.reports.series import Series
from rlsandbox.reports.statistics import Interval
from rlsandbox.studies.transfer import measures
from rlsandbox.studies.transfer.measures import Gain, Speedup
from rlsandbox.studies.transfer.stored import ArmDetails

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rlsandbox.reports.curves import CurveOptions

_NOTHING = Interval(math.nan, math.nan, math.nan)
_BOUND_WORDS = {"exact": "", "upper": "at most ", "lower": "at least "}


def task_tag(name: str) -> str:
    return f"task/{name}"


@dataclass
class Contrast:
    """An arm and its baseline, on the seeds that both have finished."""

    arm: Series
    baseline: Series

    @cached_property
    def details(self) -> ArmDetails:
        return ArmDetails.of(self.arm.group)

    @cached_property
    def runs(self) -> tuple[list[RunRecord], list[RunRecord]]:
        seeds = {run.seed for run in self.arm.scored} & {run.seed for run in self.baseline.scored}
        first, second = ([run for run in side.scored if run.seed in seeds] for side in (self.arm, self.baseline))
        return first, second

    @property
    def seeds(self) -> int:
        return len(self.runs[0])

    @cached_property
    def gain(self) -> Gain:
        if not self.seeds:
            return Gain(Speedup(_NOTHING, 0, 0), _NOTHING, _NOTHING, _NOTHING, "no result")
        curves = [by_seed(runs, "eval/return").to_numpy() for runs in self.runs]
        return measures.gain(self._positions, curves[0], curves[1], self.details.threshold)

    @cached_property
    def task_gains(self) -> dict[str, tuple[Interval, float, str]]:
        if not self.seeds:
            return {}
        names = self.details.tasks
        curves = [np.array([by_seed(runs, task_tag(name)) for name in names]) for runs in self.runs]
        return dict(zip(names, measures.task_gains(self._positions, *curves), strict=True))

    @property
    def harmed(self) -> list[str]:
        return [name for name, (*_, verdict) in self.task_gains.items() if verdict == "hurt"]

    @property
    def _positions(self) -> np.ndarray:
        return self.runs[0][0].metrics.positions("eval/return")


class TransferResults(LearningResults):
    """In the frames that it shares with an experiment's results, `env` is the family, `agent` the arm,
    and `eval_return` the mean score over the arm's tasks.
    """

    study = "transfer"
    csv_names = (*LearningResults.csv_names, "transfer.csv")

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return [
            Contrast(arm, baseline)
            for arm in self.series
            for baseline in self.series
            if (baseline.problem, baseline.group.learner) == (arm.problem, ArmDetails.of(arm.group).baseline)
            and (baseline.root == arm.root or sum(s.group.learner == baseline.group.learner for s in self.series) == 1)
        ]

    def transfer(self) -> pd.DataFrame:
        """A row for each arm against its baseline, with 95% intervals over paired seeds."""
        rows = []
        for contrast in self.contrasts:
            speedup = contrast.gain.speedup
            row: dict[str, Any] = {"arm": contrast.arm.learner, "baseline": contrast.baseline.learner}
            row |= dict(zip(("speedup", "ci_low", "ci_high"), speedup.ratio, strict=False))
            row |= {"censored": speedup.censored_arm + speedup.censored_baseline, "bound": speedup.bound}
            for name in ("area", "jumpstart", "final"):
                row |= dict(zip((name, f"{name}_low", f"{name}_high"), getattr(contrast.gain, name), strict=False))
            row |= {"harmed": "; ".join(contrast.harmed), "verdict": contrast.gain.verdict}
            rows.append(row | {"seeds": contrast.seeds, "family": contrast.arm.problem})
        return pd.DataFrame(rows)

    def tasks(self) -> pd.DataFrame:
        """A row for each arm and task: the gain in area, with a p-value that is Holm-corrected over the tasks."""
        rows = [
            (contrast.arm.problem, contrast.arm.learner, name, *interval[:3], p_value, verdict)
            for contrast in self.contrasts
            for name, (interval, p_value, verdict) in contrast.task_gains.items()
        ]
        return pd.DataFrame(rows, columns=["family", "arm", "task", "gain", "ci_low", "ci_high", "p_value", "verdict"])

    def rates(self) -> dict[str, float]:
        """Each arm's learning rate, as `TransferStudy(rates=...)` takes them."""
        return {series.learner: ArmDetails.of(series.group).rate for series in self.series}

    def plot(self, **options: Unpack["CurveOptions"]) -> "Figure":
        """With the options of an experiment's `plot`, where `agents` chooses arms."""
        from rlsandbox.reports.curves import Curves
        from rlsandbox.studies.transfer import figures

        return figures.learning_curves(self.series, Curves(**options))

    def csv_files(self) -> dict[str, pd.DataFrame]:
        return super().csv_files() | {"transfer.csv": self.transfer()}

    def title(self) -> str:
        return f"Does sharing help on {formatting.listed(list(dict.fromkeys(s.problem for s in self.series)))}?"

    def findings(self) -> list[str]:
        sentences = [self._sentence(contrast) for contrast in self.contrasts if contrast.seeds]
        scored = [
            series for series in self.series if series.scored and not ArmDetails.of(series.group).pretraining_only
        ]
        if scored and all(np.isinf(_needed(series)).all() for series in scored):
            best = max(run.metrics.values("eval/return").max() for series in scored for run in series.scored)
            sentences.append(
                f"No run reached the threshold of {ArmDetails.of(scored[0].group).threshold:g} (the best score was "
                f"{formatting.number(best)}), so there are no speedups. Lower the threshold or train for longer."
            )
        if costs := {ArmDetails.of(series.group).pretraining for series in self.series} - {0}:
            sentences.append(
                f"Speedups on held-out tasks leave out the cost of pretraining: {max(costs):,} "
                f"{self.series[0].group.unit}s over all training tasks."
            )
        return sentences

    def main_table(self) -> ReportTable:
        rows = [
            (
                self._label(contrast.arm),
                contrast.baseline.learner,
                contrast.seeds,
                _speedup_text(gain.speedup),
                f"{gain.speedup.censored_arm}, {gain.speedup.censored_baseline}",
                formatting.interval(*gain.area[:3]),
                gain.verdict,
            )
            for contrast in self.contrasts
            for gain in [contrast.gain]
        ]
        caption = (
            "Paired by seed, with 95% intervals. Speedup is the baseline's samples to the threshold over the arm's. "
            "Censored runs (the arm's, the baseline's) never reached it. Area is the mean score over the budget."
        )
        columns = ["arm", "baseline", "seeds", "speedup", "censored", "gain in area", "verdict"]
        return ReportTable("Results", caption, pd.DataFrame(rows, columns=columns))

    def other_tables(self) -> list[ReportTable]:
        gains = [
            (
                self._label(c.arm),
                formatting.interval(*c.gain.jumpstart[:3]),
                formatting.interval(*c.gain.final[:3]),
                formatting.listed(c.harmed) or "none",
            )
            for c in self.contrasts
        ]
        arms = [
            (
                self._label(series),
                f"{ArmDetails.of(series.group).rate:g}",
                f"{median:,.0f}" if math.isfinite(median) else "-" if math.isnan(median) else "never",
                formatting.interval(row["mean"], row["ci_low"], row["ci_high"]),
            )
            for series, row in zip(self.series, self.summary().to_dict("records"), strict=True)
            for median in [float(np.median(_needed(series))) if series.scored else math.nan]
        ]
        origins = list(dict.fromkeys(ArmDetails.of(series.group).rate_origin for series in self.series))
        return [
            ReportTable(
                "Start, end and harm",
                "Gains at the first and the last evaluation. Harm is judged by area, Holm-corrected over tasks.",
                pd.DataFrame(gains, columns=["arm", "jumpstart", "final gain", "harmed tasks"]),
            ),
            ReportTable(
                "Arms",
                f"Samples are counted for each task. The rates were chosen by {formatting.listed(origins)}.",
                pd.DataFrame(arms, columns=["arm", "learning rate", "median samples to threshold", "final score"]),
            ),
        ]

    def charts(self) -> list[Chart]:
        from rlsandbox.studies.transfer import figures

        band = "over seeds with its 95% t interval"
        charts = [Chart("curves", f"The mean score over tasks, {band}. The dotted line is the threshold.", self.plot())]
        if not (tasks := self.tasks()).empty:
            figure = figures.gain_per_task(tasks, self.series)
            charts.append(Chart("gain per task", f"Each task's gain in area over its baseline, {band}.", figure))
        if cosines := figures.gradient_cosines(self.series):
            caption = "The cosine between two tasks' gradients on the trunk, averaged over training and seeds."
            charts.append(Chart("gradient cosine", caption, cosines))
        return charts

    def _label(self, series: Series) -> str:
        several = len({other.problem for other in self.series}) > 1
        return f"{series.problem}: {series.learner}" if several else series.learner

    def _sentence(self, contrast: Contrast) -> str:
        gain, baseline = contrast.gain, contrast.baseline.learner
        claim = f"{gain.verdict}, against" if gain.verdict in ("helped", "hurt") else "is not distinguishable from"
        evidence = f"speedup {_speedup_text(gain.speedup)}"
        if gain.speedup.bound != "exact":
            censored = gain.speedup.censored_arm + gain.speedup.censored_baseline
            evidence = (
                f"gain in area {formatting.interval(*gain.area[:3])}; {evidence}, as {censored} of "
                f"{2 * contrast.seeds} runs never reached {contrast.details.threshold:g}"
            )
        harm = f" It harmed {formatting.listed(contrast.harmed)}." if contrast.harmed else ""
        return f"{self._label(contrast.arm)} {claim} {baseline}: {evidence}.{harm}"


def _needed(series: Series) -> np.ndarray:
    curves = by_seed(series.scored, "eval/return")
    threshold = ArmDetails.of(series.group).threshold
    return measures.samples_to_threshold(curves.columns.to_numpy(), curves.to_numpy(), threshold)


def _speedup_text(speedup: Speedup) -> str:
    if speedup.bound == "none":
        return "unknown"
    return _BOUND_WORDS[speedup.bound] + formatting.interval(*speedup.ratio[:3])

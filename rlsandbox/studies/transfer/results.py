"""The results of a `TransferStudy`."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.reports import formatting
from rlsandbox.reports.learning_results import LearningResults, final_scores
from rlsandbox.reports.report import Chart, ReportTable
from rlsandbox.studies.transfer.contrasts import ArmCurves, Contrast, by_family, judged_contrasts
from rlsandbox.studies.transfer.findings import findings, speedup_text
from rlsandbox.studies.transfer.measures import samples_to_threshold
from rlsandbox.studies.transfer.stored import TransferDetails

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from rlsandbox.reports.curves import CurveOptions


class TransferResults(LearningResults):
    """In the frames that it shares with an experiment's results, `env` is the family, `agent` the arm,
    and `eval_return` the mean score over the arm's tasks.
    """

    study = "transfer"
    csv_names = (*LearningResults.csv_names, "transfer.csv")

    @cached_property
    def families(self) -> dict[str, list[ArmCurves]]:
        return by_family(self.series)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        return [contrast for arms in self.families.values() for contrast in judged_contrasts(arms)]

    @property
    def arms(self) -> list[ArmCurves]:
        return [arm for arms in self.families.values() for arm in arms]

    def transfer(self) -> pd.DataFrame:
        """A row for each contrast of an arm with a baseline, with 95% intervals over paired seeds."""
        return pd.DataFrame(map(_row, self.contrasts))

    def contrast(self, arm: str, baseline: str) -> pd.Series:
        """A row like those of `transfer`, for any two arms. Its p-value is corrected with the study's own."""
        by_label = {self._label(each): each for each in self.arms}
        for name in [name for name in (arm, baseline) if name not in by_label]:
            raise InputError(f"no arm {name!r} in these results. {suggestion(name, by_label)}")
        pair = by_label[arm], by_label[baseline]
        if pair[0].series.problem != pair[1].series.problem:
            raise InputError(f"{arm!r} and {baseline!r} ran on other families, so their seeds are not paired.")
        contrasts = judged_contrasts(self.families[pair[0].series.problem], [pair])
        return pd.Series(next(_row(each) for each in contrasts if (each.arm, each.baseline) == pair))

    def tasks(self) -> pd.DataFrame:
        """A row for each arm and task: the gain in area, with a p-value that is Holm-corrected over the tasks."""
        rows = [
            (contrast.arm.series.problem, contrast.arm.name, name, *interval[:3], p_value, verdict)
            for contrast in self.contrasts
            for name, (interval, p_value, verdict) in contrast.task_gains.items()
        ]
        return pd.DataFrame(rows, columns=["family", "arm", "task", "gain", "ci_low", "ci_high", "p_value", "verdict"])

    def rates(self) -> dict[str, float]:
        """Each arm's learning rate, as `TransferStudy(rates=...)` takes them."""
        return {arm.name: arm.details.rate for arm in self.arms}

    def plot(self, **options: Unpack["CurveOptions"]) -> "Figure":
        """With the options of an experiment's `plot`, where `agents` chooses arms."""
        from rlsandbox.reports.curves import Curves
        from rlsandbox.studies.transfer import figures

        return figures.learning_curves(self.arms, Curves(**options))

    def csv_files(self) -> dict[str, pd.DataFrame]:
        return super().csv_files() | {"transfer.csv": self.transfer()}

    def title(self) -> str:
        return f"Does sharing help on {formatting.listed(list(self.families))}?"

    def findings(self) -> list[str]:
        sentences = [
            f"{family}: {sentence}" if len(self.families) > 1 else sentence
            for family, arms in self.families.items()
            for sentence in findings(arms, [each for each in self.contrasts if each.arm in arms])
        ]
        return [
            *sentences,
            *dict.fromkeys(line for each in self.manifests for line in TransferDetails.of(each).remarks),
        ]

    def main_table(self) -> ReportTable:
        rows = [
            (
                self._label(contrast.arm),
                contrast.baseline.name,
                contrast.seeds,
                formatting.interval(*contrast.lead()[:3]),
                formatting.p_value(contrast.p_value),
                contrast.verdict,
                speedup_text(speedup),
                "-"
                if math.isnan(speedup.least)
                else " to ".join(map(formatting.number, (speedup.least, speedup.most))),
            )
            for contrast in self.contrasts
            for speedup in [contrast.speedup]
        ]
        caption = (
            "Paired by seed, with 95% intervals. Area is the mean score over the budget, and it alone decides. Its "
            "p-values are Holm-corrected over these rows; the intervals are not. Arms on other tasks are compared by "
            "their gains. Speedup is the baseline's samples to the threshold over the arm's. There is none where "
            "runs of both start above the threshold, or never reach it."
        )
        columns = ["arm", "baseline", "seeds", "gain in area", "p", "verdict", "speedup", "at other thresholds"]
        return ReportTable("Results", caption, pd.DataFrame(rows, columns=columns))

    def other_tables(self) -> list[ReportTable]:
        gains = [
            (
                self._label(contrast.arm),
                *(formatting.interval(*contrast.lead(measure)[:3]) for measure in ("jumpstart", "final")),
                f"{contrast.speedup.censored_arm}, {contrast.speedup.censored_baseline}",
                formatting.listed(contrast.harmed) or "none",
            )
            for contrast in self.contrasts
            if contrast.baseline is contrast.arm.baseline
        ]
        arms = [row for arm in self.arms for row in self._arm_rows(arm)]
        account = dict.fromkeys(line for each in self.manifests for line in TransferDetails.of(each).account)
        return [
            ReportTable(
                "Start, end and harm",
                "Gains over the baseline at the first and the last evaluation. Censored runs (the arm's, the "
                "baseline's) never reached the threshold. Harm is judged by area, Holm-corrected over tasks.",
                pd.DataFrame(gains, columns=["arm", "jumpstart", "final gain", "censored", "harmed tasks"]),
            ),
            ReportTable(
                "Arms",
                " ".join(["Samples are counted for each task. Floors follow their baseline.", *account]),
                pd.DataFrame(
                    arms, columns=["arm", "area", "final score", "median samples to threshold", "rate", "chosen by"]
                ),
            ),
        ]

    def charts(self) -> list[Chart]:
        from rlsandbox.studies.transfer import figures

        band = "over seeds with its 95% t interval"
        charts = [
            Chart("curves", f"The mean score over tasks, {band}. The black dotted line is the threshold.", self.plot())
        ]
        if not (tasks := self.tasks()).empty:
            figure = figures.gain_per_task(tasks, self.arms)
            charts.append(Chart("gain per task", f"Each task's gain in area over its baseline, {band}.", figure))
        if features := figures.trunk_features(self.arms):
            caption = (
                "What the heads are given, for some inputs of the first tasks, after the first seed's training. "
                "The axes are each panel's own two principal components."
            )
            charts.append(Chart("trunk features", caption, features))
        if cosines := figures.gradient_cosines(self.arms):
            caption = "The cosine between two tasks' gradients on what they share, averaged over training and seeds."
            charts.append(Chart("gradient cosine", caption, cosines))
        return charts

    def _label(self, arm: ArmCurves) -> str:
        return f"{arm.series.problem}: {arm.name}" if len(self.families) > 1 else arm.name

    def _arm_rows(self, arm: ArmCurves) -> list[tuple[str, ...]]:
        series, details, median = arm.series, arm.details, math.nan
        if arm.curves.size:
            median = float(np.median(samples_to_threshold(arm.positions, arm.curves.to_numpy(), details.threshold)))
        scores = [series.interval("eval/return", values) for values in (arm.summary["area"], final_scores(series))]
        needed = f"{median:,.0f}" if math.isfinite(median) else "-" if math.isnan(median) else "never"
        own = (*(formatting.interval(*each[:3]) for each in scores), needed, f"{details.rate:g}", details.rate_origin)
        floors = [
            (f"({name})", formatting.number(float(arm.area(curve))), formatting.number(curve[-1]), "", "", "")
            for name, curve in ({} if details.baseline else arm.floors).items()
        ]
        return [(self._label(arm), *own), *floors]


def _row(contrast: Contrast) -> dict[str, Any]:
    speedup = contrast.speedup
    row: dict[str, Any] = {"arm": contrast.arm.name, "baseline": contrast.baseline.name}
    row |= dict(zip(("speedup", "ci_low", "ci_high"), speedup.ratio, strict=False))
    row |= {"censored": speedup.censored_arm + speedup.censored_baseline, "bound": speedup.bound}
    for name in ("area", "jumpstart", "final"):
        row |= dict(zip((name, f"{name}_low", f"{name}_high"), contrast.lead(name), strict=False))
    row |= {"harmed": "; ".join(contrast.harmed), "verdict": contrast.verdict}
    row |= {"seeds": contrast.seeds, "family": contrast.arm.series.problem, "p_value": contrast.p_value}
    return row | {"speedup_least": speedup.least, "speedup_most": speedup.most}

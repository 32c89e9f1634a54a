"""Learning curves, and sensitivity to the settings of a grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlsandbox.reports import figures
from rlsandbox.reports.curves import Curves
from rlsandbox.reports.learning_results import final_scores, require_tag
from rlsandbox.reports.series import Series
from rlsandbox.studies.experiment.stored import AgentDetails

_AXIS_LABELS = {
    "eval/return": "greedy return",
    "eval/regret": "regret",
    "train/episode_return": "training return",
    "train/episode_length": "steps per episode",
}
_MOST_CURVES = 14
"""More than this cannot be told apart, so a panel shows the ones that end highest."""


def learning_curves(all_series: Sequence[Series], tag: str, curves: Curves, *, seconds: bool = False) -> Figure:
    chosen = curves.choose(all_series)
    require_tag(chosen, tag)
    by_env: dict[str, list[Series]] = {}
    for series in chosen:
        by_env.setdefault(series.problem, []).append(series)
    shown = {env: each if curves.agents else _leaders(each) for env, each in by_env.items()}
    drawn = list(dict.fromkeys(series.learner for each in shown.values() for series in each))
    everyone = list(dict.fromkeys(series.learner for series in all_series))
    palette = figures.styles(everyone if len(everyone) <= _MOST_CURVES else drawn)  # a choice changes no colour
    styles = {name: palette[name] for name in drawn}
    figure, panels = curves.panels(len(by_env))
    for axes, env in zip(panels, by_env, strict=True):
        for series in shown[env]:
            curves.draw(axes, series, tag, styles[series.learner], seconds=seconds)
        part = f": the best {len(shown[env])} of {len(by_env[env])}" if len(by_env[env]) > len(shown[env]) else ""
        axes.set_title(figures.text(env, 50) + part)
        axes.set_xlabel("seconds of training" if seconds else f"{shown[env][0].group.unit}s")
        axes.set_ylabel(curves.y_label(_AXIS_LABELS.get(tag, tag)))
    failed = {series.learner for series in chosen if series.having("failed")}
    legend = {f"{name} (failed)" if name in failed else name: style for name, style in styles.items()}
    curves.add_legend(figure, panels, legend)
    return figure


def _leaders(on_one_env: list[Series]) -> list[Series]:
    ranked = sorted(on_one_env, key=lambda series: -final_scores(series).mean() if series.scored else np.inf)
    return [series for series in on_one_env if any(series is leader for leader in ranked[:_MOST_CURVES])]


def sensitivity(all_series: Sequence[Series]) -> Figure | None:
    """A panel for each env and varied setting, with a line for each mix of the other settings."""
    plots: dict[tuple[str, str], dict[str, list[tuple[Any, Series]]]] = {}
    for series in all_series:
        grid = AgentDetails.of(series.group).grid
        if grid is None or not series.scored:
            continue
        for setting, value in grid.point.items():
            others = [f"{name}={other}" for name, other in grid.point.items() if name != setting]
            line = " ".join([grid.base, *others])
            plots.setdefault((series.problem, setting), {}).setdefault(line, []).append((value, series))
    if not plots:
        return None
    # Told apart by marker and dashes: a colour here would be taken for the agent that has it in other figures.
    lines = dict.fromkeys(line for plot in plots.values() for line in plot)
    styles = {
        line: {"color": "#333333", "marker": "osD^vP"[index % 6], "linestyle": ("-", "--", ":", "-.")[index % 4]}
        for index, line in enumerate(lines)
    }
    figure, panels = figures.panels(len(plots))
    for axes, ((env, setting), plot) in zip(panels, plots.items(), strict=True):
        _draw_sensitivity(axes, plot, styles)
        axes.set(title=figures.text(env, 50), xlabel=figures.text(setting), ylabel="last evaluation")
    figures.add_legend(figure, styles)
    return figure


def _draw_sensitivity(axes: Axes, plot: dict[str, list[tuple[Any, Series]]], styles: dict[str, figures.Style]) -> None:
    values = list({str(value): value for points in plot.values() for value, _ in points}.values())
    numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    for line, points in plot.items():
        placed = sorted(
            (value if numeric else values.index(value), *series.interval("eval/return", final_scores(series))[:3])
            for value, series in points
        )
        x, mean, low, high = np.array(placed).T
        axes.errorbar(x, mean, yerr=np.nan_to_num([mean - low, high - mean]), capsize=3, **styles[line])
    if not numeric:
        axes.set_xticks(range(len(values)), [figures.text(value, 20) for value in values])
    elif min(values) > 0 and max(values) >= 20 * min(values):
        figures.use_log_x(axes, sorted(values)[:: 1 + len(values) // 8])

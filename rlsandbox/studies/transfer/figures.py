"""The figures of a transfer study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from rlsandbox.reports import figures
from rlsandbox.reports.curves import Curves
from rlsandbox.reports.series import Series
from rlsandbox.studies.transfer.stored import ArmDetails, ArmOutputs

_PANEL_TITLES = {"training": "training tasks", "unrelated": "unrelated control", "held-out": "held-out tasks"}


def _styles(all_series: Sequence[Series]) -> dict[str, figures.Style]:
    """Baselines are grey or black, and differ by their dashes."""
    shown = [series for series in all_series if not ArmDetails.of(series.group).pretraining_only]
    arms = figures.styles(series.learner for series in shown if ArmDetails.of(series.group).baseline)
    baselines = dict.fromkeys(series.learner for series in shown if not ArmDetails.of(series.group).baseline)
    looks = [("#555555", "-"), ("#555555", "--"), ("#999999", "-"), ("#999999", "--")]
    greys = {
        name: dict(zip(("color", "linestyle"), looks[index % 4], strict=True)) for index, name in enumerate(baselines)
    }
    return {series.learner: (arms | greys)[series.learner] for series in shown}


def learning_curves(all_series: Sequence[Series], curves: Curves) -> Figure:
    palette, by_panel = _styles(all_series), dict[tuple[str, str], list[Series]]()
    chosen = curves.choose([series for series in all_series if series.learner in palette])
    styles = {series.learner: palette[series.learner] for series in chosen}
    for series in chosen:
        by_panel.setdefault((series.problem, ArmDetails.of(series.group).role), []).append(series)
    figure, panels = curves.panels(len(by_panel), columns=3, width=3.4)
    for axes, ((family, role), arms) in zip(panels, by_panel.items(), strict=True):
        unit, threshold = arms[0].group.unit, ArmDetails.of(arms[0].group).threshold
        for series in arms:
            positions = curves.draw(axes, series, "eval/return", styles[series.learner])
            if unit == "sample" and len(positions):
                figures.use_log_x(axes, positions.tolist())
        axes.axhline(threshold, color="black", linestyle=":", linewidth=1)
        axes.set(
            title=f"{figures.text(family, 24)}: {_PANEL_TITLES[role]}",
            xlabel=f"{unit}s per task",
            ylabel=curves.y_label("score"),
        )
        if axes is not panels[0] and curves.ax is None:
            axes.sharey(panels[0])
    panels[0].autoscale(axis="y")
    curves.add_legend(figure, panels, styles)
    return figure


def gain_per_task(tasks: pd.DataFrame, all_series: Sequence[Series]) -> Figure:
    styles = _styles(all_series)
    figure, panels = figures.panels(tasks.family.nunique(), columns=1, width=10)
    for axes, (family, own) in zip(panels, tasks.groupby("family", sort=False), strict=True):
        names = own.task.unique().tolist()
        peers = own.groupby("task", sort=False)
        places = own.task.map(names.index) + 0.16 * (peers.cumcount() - (peers.arm.transform("size") - 1) / 2)
        for arm, rows in own.groupby("arm", sort=False):
            errors = np.nan_to_num([rows.gain - rows.ci_low, rows.ci_high - rows.gain])
            axes.errorbar(places[rows.index], rows.gain, errors, fmt="o", markersize=4, color=styles[str(arm)]["color"])
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_xticks(range(len(names)), [figures.text(name, 24) for name in names], rotation=30, ha="right")
        axes.set(title=figures.text(family), ylabel="gain in area")
    figures.add_legend(figure, {arm: styles[arm] for arm in tasks.arm.unique()})
    return figure


def gradient_cosines(all_series: Sequence[Series]) -> Figure | None:
    maps = []
    for series in all_series:
        by_run = [ArmOutputs.of(run).cosines for run in series.scored]
        if measured := [cosines for cosines in by_run if cosines is not None]:
            maps.append((series, np.mean(measured, axis=0)))
    if not maps:
        return None
    limit = max(0.05, *(np.abs(values - np.diag(values.diagonal())).max() for _, values in maps))
    figure, panels = figures.panels(len(maps), height=4.4)
    for axes, (series, values) in zip(panels, maps, strict=True):
        apart = ~np.eye(len(values), dtype=bool)  # a task agrees with itself, which would swamp the scale
        colours = colormaps["RdBu"].with_extremes(bad="#d9d9d9")
        image = axes.imshow(np.where(apart, values, np.nan), cmap=colours, vmin=-limit, vmax=limit)
        names = [figures.text(name, 20) for name in ArmDetails.of(series.group).tasks]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.set_title(figures.text(series.learner, 40))
        axes.grid(visible=False)
        figure.colorbar(image, ax=axes, shrink=0.8, label="cosine")
    return figure

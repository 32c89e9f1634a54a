"""The figures of a transfer study."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlsandbox.reports import figures
from rlsandbox.reports.curves import Curves
from rlsandbox.studies.transfer.contrasts import LINEAR, ArmCurves
from rlsandbox.studies.transfer.stored import ArmOutputs

_PANEL_TITLES = {"training": "training tasks", "unrelated": "unrelated control", "held-out": "held-out tasks"}
_MOST_NAMED_TASKS = 24


def _styles(arms: Sequence[ArmCurves]) -> dict[str, figures.Style]:
    """Baselines are grey or black, and differ by their dashes."""
    shown = [arm for arm in arms if not arm.details.pretraining_only]
    coloured = figures.styles(arm.name for arm in shown if arm.details.baseline)
    baselines = dict.fromkeys(arm.name for arm in shown if not arm.details.baseline)
    looks = [("#555555", "-"), ("#555555", "--"), ("#999999", "-"), ("#999999", "--")]
    greys = {
        name: dict(zip(("color", "linestyle"), looks[index % 4], strict=True)) for index, name in enumerate(baselines)
    }
    return {arm.name: (coloured | greys)[arm.name] for arm in shown}


def learning_curves(arms: Sequence[ArmCurves], curves: Curves) -> Figure:
    palette, by_panel = _styles(arms), dict[tuple[str, str], list[ArmCurves]]()
    chosen = curves.choose([arm.series for arm in arms if arm.name in palette])
    styles = {series.learner: palette[series.learner] for series in chosen}
    for arm in (arm for series in chosen for arm in arms if arm.series is series):
        by_panel.setdefault((arm.series.problem, arm.details.role), []).append(arm)
    figure, panels = curves.panels(len(by_panel), columns=3, width=3.4)
    for axes, ((family, role), own) in zip(panels, by_panel.items(), strict=True):
        first = own[0]
        for arm in own:
            positions = curves.draw(axes, arm.series, "eval/return", styles[arm.name])
            if arm.details.log_axis and len(positions):
                figures.use_log_x(axes, positions.tolist())
        for name, floor in first.floors.items() if first.curves.size else ():
            styles[name] = {"color": "#8c6d31", "linestyle": "-." if name == LINEAR else (0, (1, 3))}
            axes.plot(first.positions, floor, linewidth=1.2, **styles[name])
        axes.axhline(first.details.threshold, color="black", linestyle=":", linewidth=1)
        axes.set(
            title=f"{figures.text(family, 24)}: {_PANEL_TITLES[role]}",
            xlabel=f"{first.series.group.unit}s per task",
            ylabel=curves.y_label("score"),
        )
        if axes is not panels[0] and curves.ax is None:
            axes.sharey(panels[0])
    panels[0].autoscale(axis="y")
    if floors := [floor.min() for arm in arms for name, floor in arm.floors.items() if name != LINEAR]:
        bottom, top = panels[0].get_ylim()  # R2 has no lower bound, and one wild fit would flatten all else
        panels[0].set_ylim(bottom=max(bottom, min(floors) - abs(top - min(floors))))
    curves.add_legend(figure, panels, styles)
    return figure


def gain_per_task(tasks: pd.DataFrame, arms: Sequence[ArmCurves]) -> Figure:
    styles = _styles(arms)
    figure, panels = figures.panels(tasks.family.nunique(), columns=1, width=10)
    for axes, (family, own) in zip(panels, tasks.groupby("family", sort=False), strict=True):
        (_gains_by_name if own.task.nunique() <= _MOST_NAMED_TASKS else _gains_in_order)(axes, own, styles)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(title=figures.text(family), ylabel="gain in area")
    figures.add_legend(figure, {arm: styles[arm] for arm in tasks.arm.unique()})
    return figure


def _gains_by_name(axes: Axes, tasks: pd.DataFrame, styles: dict[str, figures.Style]) -> None:
    names, peers = tasks.task.unique().tolist(), tasks.groupby("task", sort=False)
    places = tasks.task.map(names.index) + 0.7 * ((peers.cumcount() + 0.5) / peers.arm.transform("size") - 0.5)
    for arm, rows in tasks.groupby("arm", sort=False):
        errors = np.nan_to_num([rows.gain - rows.ci_low, rows.ci_high - rows.gain])
        axes.errorbar(places[rows.index], rows.gain, errors, fmt="o", markersize=4, color=styles[str(arm)]["color"])
    axes.set_xticks(range(len(names)), [figures.text(name, 24) for name in names], rotation=30, ha="right")


def _gains_in_order(axes: Axes, tasks: pd.DataFrame, styles: dict[str, figures.Style]) -> None:
    for arm, rows in tasks.groupby("arm", sort=False):
        axes.plot(100 * (np.arange(len(rows)) + 0.5) / len(rows), np.sort(rows.gain), **styles[str(arm)])
    axes.set(xlabel="percent of tasks, in the order of their gain (too many for names or intervals)", xlim=(0, 100))


def trunk_features(arms: Sequence[ArmCurves]) -> Figure | None:
    first_runs = {arm: ArmOutputs.of(arm.series.scored[0]).features for arm in arms if arm.series.scored}
    if not (maps := {arm: points for arm, points in first_runs.items() if points is not None}):
        return None
    figure, panels = figures.panels(len(maps), columns=min(4, len(maps)), width=2.9, height=3.4)
    colours = figures.styles(
        dict.fromkeys(name for arm, points in maps.items() for name in arm.details.tasks[: int(points[-1, 0]) + 1])
    )
    for axes, (arm, points) in zip(panels, maps.items(), strict=True):
        mixed = np.random.default_rng(0).permutation(points)  # or the last task would cover the others
        shades = [colours[arm.details.tasks[int(task)]]["color"] for task in mixed[:, 0]]
        axes.scatter(mixed[:, 1], mixed[:, 2], s=9, c=shades, alpha=0.8, linewidths=0)
        axes.set(title=figures.text(arm.name, 30), xticks=[], yticks=[])
    figures.add_legend(
        figure, {name: {"color": each["color"], "marker": "o", "linestyle": ""} for name, each in colours.items()}
    )
    return figure


def gradient_cosines(arms: Sequence[ArmCurves]) -> Figure | None:
    maps = []
    for arm in arms:
        by_run = [ArmOutputs.of(run).cosines for run in arm.series.scored]
        if measured := [cosines for cosines in by_run if cosines is not None]:
            maps.append((arm, np.mean(measured, axis=0)))
    if not maps:
        return None
    limit = max(0.05, *(np.abs(values - np.diag(values.diagonal())).max() for _, values in maps))
    figure, panels = figures.panels(len(maps), height=4.4)
    for axes, (arm, values) in zip(panels, maps, strict=True):
        apart = ~np.eye(len(values), dtype=bool)  # a task agrees with itself, which would swamp the scale
        colours = colormaps["RdBu"].with_extremes(bad="#d9d9d9")
        image = axes.imshow(np.where(apart, values, np.nan), cmap=colours, vmin=-limit, vmax=limit)
        names = [figures.text(name, 20) for name in arm.details.tasks]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.set_title(figures.text(arm.name, 40))
        axes.grid(visible=False)
        figure.colorbar(image, ax=axes, shrink=0.8, label="cosine")
    return figure

"""A grid env's learned values as a heat map, with the greedy policy as arrows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from rlsandbox.records.events import EventFile
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports import figures
from rlsandbox.reports.report import Chart, rendered
from rlsandbox.reports.series import Series
from rlsandbox.studies.experiment.stored import AgentOutputs, ValueMap

_MOST_MAPS = 8


class _Panel(NamedTuple):
    run: RunRecord
    learner: str
    value_map: ValueMap


def charts(all_series: Sequence[Series]) -> list[Chart]:
    caption = "Each cell's highest value and greedy action, for the first seed. Grey cells are never acted in."
    return [
        Chart(f"values {env}", f"{env}. {caption}", _figure(maps, _scale(maps)))
        for env, maps in _maps(all_series).items()
    ]


def write_to_tensorboard(all_series: Sequence[Series]) -> None:
    for maps in _maps(all_series).values():
        scale = _scale(maps)
        for panel in maps:
            figure = _figure([panel], scale)
            with EventFile(panel.run.folder.path, "values") as events:
                width, height = (figure.get_size_inches() * 100).astype(int).tolist()
                events.image("policy/values", rendered(figure, "png", dpi=100), width, height)


def _maps(all_series: Sequence[Series]) -> dict[str, list[_Panel]]:
    by_env: dict[str, list[_Panel]] = {}
    for series in all_series:
        for run in series.having("finished"):
            if value_map := AgentOutputs.of(run).value_map:
                by_env.setdefault(series.problem, []).append(_Panel(run, series.learner, value_map))
                break
    return {env: maps[:_MOST_MAPS] for env, maps in by_env.items()}


def _scale(maps: list[_Panel]) -> Normalize:
    """One for all of an env's maps, so that a colour is the same value in each."""
    values = [_best_values(panel.value_map) for panel in maps]
    return Normalize(min(each.min() for each in values), max(each.max() for each in values))


def _best_values(value_map: ValueMap) -> np.ma.MaskedArray:
    cells = np.array([list(row) for row in value_map.rows])
    return np.ma.masked_array(value_map.q.max(axis=1).reshape(cells.shape), np.isin(cells, list(value_map.closed)))


def _figure(maps: list[_Panel], scale: Normalize) -> Figure:
    rows = maps[0].value_map.rows
    figure, panels = figures.panels(len(maps), height=min(4.0, 0.7 + 4.4 * len(rows) / len(rows[0])))
    for axes, (run, learner, value_map) in zip(panels, maps, strict=True):
        _draw(axes, value_map, scale)
        axes.set_title(f"{figures.text(learner, 40)}, seed {run.seed}")
    figure.colorbar(panels[0].images[0], ax=panels, shrink=0.8, label="value")
    return figure


def _draw(axes: Axes, value_map: ValueMap, scale: Normalize) -> None:
    cells, q = np.array([list(row) for row in value_map.rows]), value_map.q
    values = _best_values(value_map)
    unused = np.ma.getmaskarray(values)
    image = axes.imshow(values, cmap=colormaps["cividis"].with_extremes(bad="#d9d9d9"), norm=scale)
    inks = np.where(np.asarray(image.norm(values.data)) > 0.55, "black", "white")
    # A cell whose actions are all worth the same has learned no preference, and gets no arrow.
    y, x = np.nonzero(~unused & (np.ptp(q, axis=1) > 0).reshape(cells.shape))
    down, right = 0.55 * np.array(value_map.moves)[q.argmax(axis=1).reshape(cells.shape)[y, x]].reshape(-1, 2).T
    if len(x):
        axes.quiver(
            x,
            y,
            right,
            down,
            color=inks[y, x],
            pivot="mid",
            angles="xy",
            units="xy",
            scale_units="xy",
            scale=1,
            width=0.06,
        )
    for row, column in np.argwhere((unused | (cells == "S")) & (cells != "#")):
        corner = 0.0 if unused[row, column] else -0.33
        ink = "black" if corner == 0 else inks[row, column]
        label = figures.text(cells[row, column])
        axes.text(
            column + corner, row + corner, label, ha="center", va="center", color=ink, fontsize=9 if corner == 0 else 7
        )
    axes.set_axis_off()

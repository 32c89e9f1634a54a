"""Curves over seeds, drawn as the user has asked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rlsandbox.core.errors import InputError, suggestion, whole_number
from rlsandbox.reports import figures, statistics
from rlsandbox.reports.bounds import bounds_of
from rlsandbox.reports.learning_results import by_seed
from rlsandbox.reports.series import Series

BandKind = Literal["t", "bootstrap", "quartiles", "seeds"]
Labels = str | Iterable[str] | None

_BAND_WORDS = {
    "t": "mean and 95% t interval",
    "bootstrap": "mean and 95% bootstrap interval",
    "quartiles": "median and quartiles",
    "seeds": "mean and single seeds",
}


class CurveOptions(TypedDict, total=False):
    ax: Axes | Sequence[Axes] | np.ndarray | None
    agents: Labels
    envs: Labels
    smooth: int
    band: BandKind


@dataclass(frozen=True)
class Curves:
    ax: Axes | Sequence[Axes] | np.ndarray | None = None
    """The user's own axes, one for each panel."""
    agents: Labels = None
    envs: Labels = None
    smooth: int = 1
    """Each point of a seed becomes the mean of this many, up to itself."""
    band: BandKind = "t"

    def __post_init__(self) -> None:
        if self.band not in _BAND_WORDS:
            raise InputError(f"no band {self.band!r}. {suggestion(str(self.band), _BAND_WORDS)}")
        whole_number("smooth, the number of points to average,", self.smooth)

    def choose(self, all_series: Sequence[Series]) -> list[Series]:
        """In the order in which the user has named them."""
        envs = _chosen("env", self.envs, [series.problem for series in all_series])
        agents = _chosen("agent", self.agents, [series.learner for series in all_series if series.problem in envs])
        chosen = [series for series in all_series if series.problem in envs and series.learner in agents]
        return sorted(chosen, key=lambda series: (envs[series.problem], agents[series.learner]))

    def panels(self, count: int, **layout: Any) -> tuple[Figure, list[Axes]]:
        if self.ax is None:
            return figures.panels(count, **layout)
        given = list(np.ravel(np.array(self.ax)))
        if len(given) != count or not all(isinstance(axes, Axes) for axes in given):
            raise InputError(f"this plot has {count} panels. Give as many Axes as ax, or choose with envs= or agents=.")
        return given[0].get_figure(root=True), given

    def draw(self, axes: Axes, series: Series, tag: str, style: figures.Style, *, seconds: bool = False) -> pd.Index:
        """Returns the positions drawn. The y axis ends where the runs did, as a band on few seeds can dwarf them."""
        # Runs that are under way would make the mean jump where each of them ends.
        runs = [] if series.having("failed") else series.having("finished") or series.having("unfinished")
        if (table := by_seed(runs, tag)).empty:
            return table.columns
        x = np.asarray(by_seed(runs, "seconds").mean()[table.columns] if seconds else table.columns, dtype=float)
        values = (table.T.rolling(int(self.smooth), min_periods=1).mean().T if self.smooth > 1 else table).to_numpy()
        middle, low, high = self._band(values, bounds_of(series.group, tag))
        if self.band == "seeds":
            for row in values:
                axes.add_artist(Line2D(x[~np.isnan(row)], row[~np.isnan(row)], linewidth=0.6, alpha=0.35, **style))
        else:
            band = FillBetweenPolyCollection("x", x, low, high, color=style["color"], alpha=0.18, linewidth=0)
            axes.add_collection(band, autolim=False)
        marker, label = "o" * (len(x) < 8), figures.text(series.learner)
        axes.add_artist(Line2D(x, middle, linewidth=1.8, marker=marker, markersize=4, label=label, **style))
        # The first training episodes can be thousands of times worse than all that follow.
        early = len(x) // 10 if tag == "train/episode_return" else 0
        in_view = np.clip([middle, low, high], np.nanmin(values, axis=0), np.nanmax(values, axis=0))[:, early:]
        axes.update_datalim([(x.min(), np.nanmin(in_view)), (x.max(), np.nanmax(in_view))])
        axes.autoscale()
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if x.max() >= 1000 else "{x:g}")
        return table.columns

    def y_label(self, name: str) -> str:
        """Smoothing is stated on the axis, where it stays with the figure."""
        return figures.text(name) + (f"\n(smoothed over {self.smooth:g} points)" if self.smooth > 1 else "")

    def add_legend(self, figure: Figure, panels: list[Axes], entries: dict[str, figures.Style]) -> None:
        title = _BAND_WORDS[self.band]
        if self.ax is None:
            figures.add_legend(figure, entries, title)
        else:
            handles = [Line2D([], [], linewidth=2, **style) for style in entries.values()]
            panels[-1].legend(
                handles,
                list(map(figures.text, entries)),
                title=title,
                fontsize="small",
                title_fontsize="small",
                edgecolor="none",
            )

    def _band(self, values: np.ndarray, bounds: statistics.Bounds) -> statistics.Band:
        match self.band:
            case "bootstrap" if bounds is not statistics.NO_INTERVAL:
                return statistics.bootstrap_intervals(values)
            case "quartiles":
                return statistics.quartiles(values)
            case "seeds":
                return np.nanmean(values, axis=0), np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        return statistics.t_intervals(values, bounds)


def _chosen(kind: str, labels: Labels, known: list[str]) -> dict[str, int]:
    """Each label's place in the order."""
    wanted = known if labels is None else [labels] if isinstance(labels, str) else list(labels)
    for label in set(wanted) - set(known):
        raise InputError(f"no {kind} {label!r} in these results. {suggestion(str(label), known)}")
    if not wanted:
        raise InputError(f"name at least one {kind}.")
    return {label: place for place, label in enumerate(dict.fromkeys(wanted))}

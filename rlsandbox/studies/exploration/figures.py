"""The maps of a table, and the silhouette for each number of clusters."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlsandbox.reports.figures import COLOURS, panels
from rlsandbox.studies.exploration.stored import Map

_MARKERS = "o^sDv"
_MOST_POINTS = 5_000


def map_figure(maps: dict[str, Map], labels: pd.Series | None) -> Figure:
    figure, all_axes = panels(len(maps), height=4.6)
    for axes, (method, found) in zip(all_axes, maps.items(), strict=True):
        points = found.points
        clusters = np.zeros(len(points), dtype=int) if labels is None else labels.to_numpy()
        for cluster in np.unique(clusters):
            axes.scatter(
                points[clusters == cluster, 0],
                points[clusters == cluster, 1],
                s=14 if len(points) <= _MOST_POINTS else 3,
                color=COLOURS[cluster % len(COLOURS)],
                marker=_MARKERS[cluster % len(_MARKERS)],
                alpha=0.7,
                linewidths=0,
                label=f"cluster {cluster}",
                rasterized=len(points) > _MOST_POINTS,
            )
        title = f"{method}: {found.explained_variance:.0%} of the variance"
        axes.set(title=title, xlabel="first dimension", ylabel="second dimension")
    if labels is not None:
        entries = all_axes[0].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=5, frameon=False, markerscale=2)
    return figure


def silhouette_figure(silhouettes: pd.Series) -> Figure:
    figure, (axes,) = panels(1)
    axes.plot(silhouettes.index, silhouettes.to_numpy(), marker="o", color=COLOURS[0])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="number of clusters, k", ylabel="mean silhouette")
    return figure

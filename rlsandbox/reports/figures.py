"""The look of every figure. Figures are made without pyplot, so none needs a screen."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from rlsandbox.core.errors import printable
from rlsandbox.reports.report import rendered

# Okabe and Ito's palette for colour-blind readers, less its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")

Style = dict[str, Any]


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter shows a figure by itself only after pyplot has been used."""
        return rendered(self, "png", dpi=100)


def text(label: object, most: int = 70) -> str:
    """A user's label for Matplotlib, which would read dollar signs as mathematics."""
    plain = printable(str(label))
    return (plain if len(plain) <= most else f"{plain[: most // 2]}…{plain[-most // 2 :]}").replace("$", r"\$")


def styles(labels: Iterable[str]) -> dict[str, Style]:
    """A colour for each label, and a dash pattern once the colours run out."""
    return {
        label: {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)]}
        for index, label in enumerate(dict.fromkeys(labels))
    }


def panels(count: int, *, columns: int = 2, width: float = 5.0, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    columns = max(1, min(count, columns))
    rows = max(1, math.ceil(count / columns))
    figure = _NotebookFigure(figsize=(max(6.4, width * columns), height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
        each.set_axisbelow(True)
    return figure, axes


def use_log_x(axes: Axes, ticks: Sequence[float]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,.0f}" if tick >= 1000 else f"{tick:.3g}" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())


def add_legend(figure: Figure, entries: dict[str, Style], title: str | None = None) -> None:
    """Below the panels, in room of its own, so that it covers no curve."""
    if not entries:
        return
    labels = [text(label) for label in entries]
    columns = max(1, min(len(labels), int(figure.get_figwidth() / (0.7 + 0.085 * max(map(len, labels))))))
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.22 * (math.ceil(len(labels) / columns) + bool(title)))
    handles = [Line2D([], [], linewidth=2, **style) for style in entries.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, title=title, frameon=False)

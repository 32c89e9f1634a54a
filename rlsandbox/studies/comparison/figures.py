"""Box plots, ROC curves and the confusion matrix of one target."""

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from rlsandbox.reports import figures
from rlsandbox.reports.report import Chart
from rlsandbox.studies.comparison.scores import TargetScores
from rlsandbox.tables.metrics import FALSE_POSITIVE_RATES, HIGHER_IS_BETTER

_MOST_PANELS = 3
_MOST_CLASSES_WITH_COUNTS = 15


def target_charts(target: TargetScores, metric: str, all_models: list[str]) -> list[Chart]:
    """`all_models` are those of every target, so that a model has one colour throughout."""
    if not (ranked := list(target.ranking(metric))):
        return []
    classes, styles = target.classes, figures.styles(all_models)
    caption = f"Scores on each test fold, best {metric} on top. Boxes span the quartiles, and diamonds are means."
    found = [Chart(f"scores-{target.name}", caption, box_plots(target, metric, styles))]
    if target.ranking("roc_auc"):
        finding = f"finding {classes[1]!r}" if len(classes) == 2 else "each class against the rest, averaged"
        found.append(
            Chart(f"roc-{target.name}", f"ROC curves for {finding}: means over folds.", roc_curves(target, styles))
        )
    if classes:
        caption = "Rows of the table, averaged over the repeats. The shade is the share of the true class."
        found.append(Chart(f"confusion-{target.name}", caption, confusion_matrix(target, ranked[0])))
    return found


def box_plots(target: TargetScores, metric: str, styles: dict[str, figures.Style]) -> Figure:
    models = list(target.ranking(metric))
    shown = [name for name in dict.fromkeys([metric, *target.metrics]) if target.ranking(name)][:_MOST_PANELS]
    figure, all_axes = figures.panels(len(shown), columns=_MOST_PANELS, width=3.3, height=1.3 + 0.3 * len(models))
    for axes, name in zip(all_axes, shown, strict=True):
        for position, model in enumerate(models):
            scores, colour = target.models[model].by_fold, styles[model]["color"]
            if name in scores:
                axes.boxplot(
                    scores[name].dropna(),
                    positions=[position],
                    widths=0.6,
                    orientation="horizontal",
                    patch_artist=True,
                    showmeans=True,
                    boxprops={"facecolor": to_rgba(colour, 0.35), "edgecolor": colour},
                    medianprops={"color": colour, "linewidth": 2},
                    meanprops={"marker": "D", "markersize": 4, "markerfacecolor": "w", "markeredgecolor": "k"},
                    flierprops={"markersize": 3},
                )
        axes.set_yticks(range(len(models)), [figures.text(model, 34) if name == metric else "" for model in models])
        axes.set_ylim(len(models) - 0.5, -0.5)
        least, most = axes.dataLim.intervalx
        if name == "log_loss" and 1e-6 < least < most / 20:  # one overconfident model would flatten the rest
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if most < 300 * least else (1,)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set_xlabel(f"{name} ({'higher' if HIGHER_IS_BETTER[name] else 'lower'} is better)")
    figure.suptitle(figures.text(target.name))
    return figure


def roc_curves(target: TargetScores, styles: dict[str, figures.Style]) -> Figure:
    figure, (axes,) = figures.panels(1, width=8.0, height=4.6)
    legend = {}
    for model, area in target.ranking("roc_auc").items():
        if (rates := target.models[model].roc) is not None:
            axes.plot(np.r_[0, FALSE_POSITIVE_RATES], np.r_[0, rates], linewidth=1.5, **styles[model])
            legend[f"{model} ({area:.3f})"] = styles[model]
    axes.set(xlabel="false positive rate", ylabel="true positive rate", title=figures.text(target.name), aspect="equal")
    figures.add_legend(figure, legend)
    return figure


def confusion_matrix(target: TargetScores, model: str) -> Figure:
    counts, size = target.models[model].confusion, len(target.classes)
    shares = counts / counts.sum(axis=1, keepdims=True)
    side = min(10.0, 3 + 0.3 * size)
    figure, (axes,) = figures.panels(1, width=side + 1, height=side)
    axes.grid(visible=False)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class")
    labels = [figures.text(name, 20) for name in target.classes]
    font_size = min(10, 400 / size)
    axes.set_xticks(range(size), labels, fontsize=font_size, rotation=90 if size * max(map(len, labels)) > 30 else 0)
    axes.set_yticks(range(size), labels, fontsize=font_size)
    axes.set(xlabel="predicted", ylabel="true", title=f"{figures.text(target.name, 30)}: {figures.text(model, 34)}")
    if size <= _MOST_CLASSES_WITH_COUNTS:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            label = f"{count:,.1f}".removesuffix(".0")
            axes.text(column, row, label, ha="center", va="center", color=colour, size=11 if size <= 4 else 8)
    return figure

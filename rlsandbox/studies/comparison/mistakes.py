"""The items that a model got most wrong. Some are mislabelled, and the rest show what it cannot tell apart."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rlsandbox.reports import formatting
from rlsandbox.reports.report import Gallery
from rlsandbox.studies.comparison.scores import DUMMY, TargetScores
from rlsandbox.studies.comparison.stored import FoldScores
from rlsandbox.studies.previews import Previews
from rlsandbox.tables.metrics import MOST_MISTAKES


def worst_of(folds: Iterable[FoldScores]) -> pd.DataFrame:
    """By position in the table. A row that several repeats got wrong stands once, at its worst."""
    found = np.vstack([np.empty((0, 4)), *(fold.mistakes for fold in folds if fold.mistakes is not None)])
    frame = pd.DataFrame(found, columns=["row", "true", "predicted", "size"]).astype({"row": int})
    return (
        frame.sort_values(["size", "row"], ascending=[False, True])
        .drop_duplicates("row")
        .head(MOST_MISTAKES)
        .set_index("row")
    )


def mistakes_of(target: TargetScores, model: str, previews: Previews) -> pd.DataFrame:
    scores = target.find(model)
    worst = worst_of(scores.folds.values())
    if target.classes:
        labels = {name: [target.classes[int(code)] for code in worst[name]] for name in ("true", "predicted")}
        worst = worst.assign(**labels)
    measure = "error" if not target.classes else "confidence" if "log_loss" in scores.by_fold else "margin"
    files = pd.DataFrame(previews.files(worst.index), index=worst.index)
    return pd.concat([worst.rename(columns={"size": measure}), files], axis="columns").set_axis(worst.index + 1)


def gallery_of(target: TargetScores, metric: str, previews: Previews) -> list[Gallery]:
    """For classes, of the model whose confidence means most: another may be more accurate, but sure of everything."""
    baselines = {DUMMY, *(scores.baseline for scores in target.models.values())}
    for model in [*target.ranking("log_loss"), *target.ranking(metric)]:
        if model not in baselines and target.models[model].tells_mistakes:
            mistakes, cards = mistakes_of(target, model, previews), []
            for row, *facts in mistakes.iloc[:, :3].itertuples():
                true, predicted, size = (fact if isinstance(fact, str) else formatting.number(fact) for fact in facts)
                cards.append(
                    (
                        previews.exhibits(row - 1),
                        f"Labelled {true}, predicted {predicted} ({mistakes.columns[2]} {size}).",
                    )
                )
            heading = "Most confidently wrong" if target.classes else "Largest errors"
            caption = f"By {model}, on rows that it was not trained on." if cards else f"{model} made no mistake."
            return [Gallery(f"{heading}: {target.name}", caption, cards)]
    return []

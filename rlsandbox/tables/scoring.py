"""Fitting one learner on one fold, and measuring its predictions."""

import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import metrics
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from rlsandbox.core.errors import NonFiniteError
from rlsandbox.tables.learners import TableLearner
from rlsandbox.tables.metrics import FALSE_POSITIVE_RATES, MOST_MISTAKES
from rlsandbox.tables.problem import Problem
from rlsandbox.tables.targets import Target

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float]
    """Only those that are defined for this learner and these rows; never NaN."""
    confusion: NDArray[np.int64] | None = None
    """[true class, predicted class]."""
    roc: Floats | None = None
    """True positive rates at FALSE_POSITIVE_RATES, for the second of two classes or averaged over more."""
    mistakes: Floats | None = None
    """The worst few, worst first: the row, its label, the prediction, and the confidence or the size of the error."""


@dataclass(frozen=True)
class FoldResult:
    score: Score
    fit_seconds: float
    predict_seconds: float
    train_rows: int
    test_rows: int
    """Both count labelled rows, as the corrected resampled t-test needs."""
    converged: bool = True
    chosen: str = ""
    """The way of sharing, where the network chose it."""


def score_fold(problem: Problem, learner: TableLearner, target: str, repeat: int, fold: int) -> FoldResult:
    """Encode and fit on the fold's training rows alone, then score its labelled test rows."""
    goal, frame = problem.targets[target], problem.features.frame
    train, test = problem.split(repeat, fold)
    seen, test = train & (goal.labelled | learner.uses_unlabelled), test & goal.labelled
    seen_rows, test_rows = frame[seen], frame[test]
    labels = goal.codes if goal.classes else goal.values
    if not learner.encodes_itself:
        encoder = problem.features.encoder(goal.kind)
        seen_rows, test_rows = encoder.fit_transform(seen_rows, labels[seen]), encoder.transform(test_rows)
    model = _seeded(learner.estimator, problem.fold_seed(repeat, fold))

    start = time.perf_counter()
    converged = _fit(model, seen_rows, labels[seen])
    fitted = time.perf_counter()
    predicted = np.ravel(model.predict(test_rows))
    finished = time.perf_counter()

    probabilities = margins = None
    if goal.classes and hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(test_rows)
    elif goal.classes and hasattr(model, "decision_function"):
        margins = model.decision_function(test_rows)
    score = score_predictions(goal, test, predicted, probabilities=probabilities, margins=margins)
    labelled = int((train & goal.labelled).sum())
    return FoldResult(score, fitted - start, finished - fitted, labelled, int(test.sum()), converged)


def score_predictions(
    target: Target,
    rows: NDArray[np.bool_],
    predicted: NDArray[Any],
    *,
    probabilities: Floats | None = None,
    margins: Floats | None = None,
) -> Score:
    """Measure predictions for the labelled `rows`. Probabilities or margins are [rows, classes]."""
    if not all(np.isfinite(output).all() for output in (predicted, probabilities, margins) if output is not None):
        raise NonFiniteError(f"The predictions for {target.name!r} hold NaN or infinity.")
    if not target.classes:
        mistakes = _worst(target, rows, predicted, np.abs(predicted - target.values[rows]))
        return Score(_errors(target.values[rows], predicted), mistakes=mistakes)

    truth, classes = target.codes[rows], np.arange(len(target.classes))
    measured = {"accuracy": float(metrics.accuracy_score(truth, predicted))}
    if probabilities is not None:
        measured["log_loss"] = float(metrics.log_loss(truth, probabilities, labels=classes))
    if len(classes) == 2:  # With more, the distance between two classes means nothing.
        measured |= _errors(truth, predicted)
    confusion = metrics.confusion_matrix(truth, predicted, labels=classes)

    ranking = margins if probabilities is None else probabilities
    if ranking is None:
        return Score(measured, confusion)
    mistakes = _worst(target, rows, predicted, np.abs(ranking) if ranking.ndim == 1 else ranking.max(axis=1))
    if len(np.unique(truth)) < 2:
        return Score(measured, confusion, mistakes=mistakes)
    if len(classes) == 2:
        against_rest = [(truth == 1, ranking if ranking.ndim == 1 else ranking[:, 1])]
    else:
        against_rest = [(truth == code, ranking[:, code]) for code in np.unique(truth)]
    curves = [metrics.roc_curve(is_class, scores)[:2] for is_class, scores in against_rest]
    measured["roc_auc"] = float(np.mean([metrics.auc(*curve) for curve in curves]))
    roc = np.mean([np.interp(FALSE_POSITIVE_RATES, *curve) for curve in curves], axis=0)
    return Score(measured, confusion, roc, mistakes)


def _worst(target: Target, rows: NDArray[np.bool_], predicted: NDArray[Any], sizes: Floats) -> Floats:
    wrong: Floats = np.column_stack([np.flatnonzero(rows), target.values[rows], predicted, sizes])[
        predicted != target.values[rows]
    ]
    return wrong.take(np.argsort(-wrong[:, -1], kind="stable")[:MOST_MISTAKES], axis=0)


def _errors(truth: NDArray[Any], predicted: NDArray[Any]) -> dict[str, float]:
    errors = {
        "mae": float(metrics.mean_absolute_error(truth, predicted)),
        "mse": float(metrics.mean_squared_error(truth, predicted)),
    }
    if np.ptp(truth) > 0:
        errors["r2"] = float(metrics.r2_score(truth, predicted))
    return errors


def _seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A fresh copy, with a seed wherever the estimator or one of its parts has none."""
    model = clone(estimator)
    unset = [name for name, value in model.get_params().items() if value is None]
    model.set_params(**{name: seed for name in unset if name.split("__")[-1] == "random_state"})
    return model


def _fit(model: BaseEstimator, rows: ArrayLike, labels: NDArray[Any]) -> bool:
    """Fit, and say whether the optimiser converged: once, where it would warn in every fold."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        # A fold may hold all of a few unlabelled rows, and self-training then has none.
        warnings.filterwarnings("ignore", "y contains no unlabeled samples")
        model.fit(rows, labels)
    others = [warning for warning in caught if not issubclass(warning.category, ConvergenceWarning)]
    for warning in others:
        warnings.warn(warning.message, stacklevel=2)
    return len(others) == len(caught)

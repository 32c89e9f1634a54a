"""Fitting the multi-task network on one fold, for all its tasks at once. Importing this imports torch."""

import time

import numpy as np
from sklearn.base import clone

from rlsandbox.networks.estimator import MultiTaskNetwork
from rlsandbox.tables.features import rows_by_task
from rlsandbox.tables.problem import Problem
from rlsandbox.tables.scoring import FoldResult, score_predictions


def score_tasks_fold(problem: Problem, network: MultiTaskNetwork, repeat: int, fold: int) -> FoldResult:
    """For a table with a task column. A task with no training rows gets the mean of all, as the dummy would give."""
    features, (target,) = problem.features, problem.targets.values()
    train, test = (rows & target.labelled for rows in problem.split(repeat, fold))
    encoder, tasks = features.network_encoder(), features.frame[features.task]
    seen_rows, test_rows = encoder.fit_transform(features.frame[train]), encoder.transform(features.frame[test])
    seen, asked = rows_by_task(tasks[train]), rows_by_task(tasks[test])
    labels = (target.codes if target.classes else target.values)[train]
    embed = list(range(seen_rows.shape[1] - len(features.coded), seen_rows.shape[1]))
    model = clone(network).set_params(random_state=problem.fold_seed(repeat, fold), embed=embed)

    start = time.perf_counter()
    model.fit(
        {name: seen_rows[rows] for name, rows in seen.items()}, {name: labels[rows] for name, rows in seen.items()}
    )
    fitted = time.perf_counter()
    average = np.bincount(labels, minlength=len(target.classes)) / len(labels) if target.classes else labels.mean()
    outputs = np.full((len(test_rows), *average.shape), average)
    if known := {name: test_rows[rows] for name, rows in asked.items() if name in seen}:
        for name, own in (model.predict_proba if target.classes else model.predict)(known).items():
            outputs[asked[name]] = own
    finished = time.perf_counter()

    predicted, chances = (outputs.argmax(axis=1), outputs) if target.classes else (outputs, None)
    score = score_predictions(target, test, predicted, probabilities=chances)
    return FoldResult(score, fitted - start, finished - fitted, len(labels), len(outputs), chosen=_chosen(model))


def score_network_fold(problem: Problem, network: MultiTaskNetwork, repeat: int, fold: int) -> list[FoldResult]:
    """A result for each target. Training stops by rows held out of the training folds, never by the test fold."""
    targets, frame = problem.targets, problem.features.frame
    train, test = problem.split(repeat, fold)
    seen = train & np.any([target.labelled for target in targets.values()], axis=0)
    encoder = problem.features.encoder()
    seen_rows, test_rows = encoder.fit_transform(frame[seen]), encoder.transform(frame[test])
    model = clone(network).set_params(random_state=problem.fold_seed(repeat, fold))

    start = time.perf_counter()
    model.fit(seen_rows, {name: target.values[seen] for name, target in targets.items()})
    fitted = time.perf_counter()
    predicted = model.predict(test_rows)
    finished = time.perf_counter()

    probabilities = model.predict_proba(test_rows) if model.classes_ else {}
    results = []
    for name, target in targets.items():
        scored, known = test & target.labelled, target.labelled[test]
        chances = probabilities[name][known] if target.classes else None
        score = score_predictions(target, scored, predicted[name][known], probabilities=chances)
        labelled = int((train & target.labelled).sum())
        results.append(
            FoldResult(score, fitted - start, finished - fitted, labelled, int(scored.sum()), chosen=_chosen(model))
        )
    return results


def _chosen(model: MultiTaskNetwork) -> str:
    return str(model.sharing_) if model.sharing == "auto" else ""

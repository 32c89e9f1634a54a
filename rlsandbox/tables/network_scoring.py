"""Fitting the multi-task network on one fold, for all targets at once. Importing this imports torch."""

import time

import numpy as np
from sklearn.base import clone

from rlsandbox.networks.estimator import MultiTaskNetwork
from rlsandbox.tables.problem import Problem
from rlsandbox.tables.scoring import FoldResult, score_predictions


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
        results.append(FoldResult(score, fitted - start, finished - fitted, labelled, int(scored.sum())))
    return results

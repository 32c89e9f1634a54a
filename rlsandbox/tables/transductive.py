"""A support vector machine that also keeps its boundary away from unlabelled rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import LinearSVC
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rlsandbox.tables.partly_labelled import UNLABELLED, encode_labels

Floats = NDArray[np.float64]
TRUST_STAGES = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0)
RELABELLINGS_PER_STAGE = 5


class TransductiveSVM(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear transductive SVM (Joachims, 1999). A label of -1 marks an unlabelled row.

    It guesses the missing labels, in the proportions of the known ones, then alternates between fitting
    and guessing again while it trusts the guesses more. In the end all the unlabelled rows together
    weigh as much as the labelled ones. It samples `max_unlabelled` of them, and takes several classes
    one against the rest.
    """

    def __init__(self, *, C: float = 1.0, max_unlabelled: int = 5_000, random_state: int | None = None) -> None:
        self.C = C
        self.max_unlabelled = max_unlabelled
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        self.classes_, codes = encode_labels(labels)
        known = codes != UNLABELLED
        unlabelled = check_random_state(self.random_state).permutation(rows[~known])[: self.max_unlabelled]
        positives = [1] if len(self.classes_) == 2 else range(len(self.classes_))
        machines = [self._separate(rows[known], codes[known] == code, unlabelled) for code in positives]
        self.coef_ = np.vstack([machine.coef_ for machine in machines])
        self.intercept_ = np.hstack([machine.intercept_ for machine in machines])
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        margins: Floats = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return margins[:, 0] if len(self.classes_) == 2 else margins

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        margins = self.decision_function(X)
        return np.asarray(self.classes_[(margins > 0).astype(int) if margins.ndim == 1 else margins.argmax(1)])

    def _separate(self, labelled: Floats, positive: NDArray[np.bool_], unlabelled: Floats) -> LinearSVC:
        machine = LinearSVC(C=self.C, dual=False, random_state=0).fit(labelled, positive)
        if not len(unlabelled):
            return machine
        rows = np.vstack([labelled, unlabelled])
        negatives = round((1 - positive.mean()) * len(unlabelled))

        def guess() -> NDArray[np.bool_]:
            # Ranking makes at once every swap of two guesses that would lower the loss.
            ranks = machine.decision_function(unlabelled).argsort().argsort()
            return np.asarray(ranks >= negatives)

        for trust in TRUST_STAGES:
            weight = trust * min(1.0, len(labelled) / len(unlabelled))
            weights = np.repeat([1.0, weight], [len(labelled), len(unlabelled)])
            for _ in range(RELABELLINGS_PER_STAGE):
                guessed = guess()
                machine.fit(rows, np.concatenate([positive, guessed]), sample_weight=weights)
                if np.array_equal(guess(), guessed):
                    break
        return machine

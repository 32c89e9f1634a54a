"""A generative classifier that also learns from unlabelled rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_triangular
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rlsandbox.tables.partly_labelled import UNLABELLED, encode_labels

Floats = NDArray[np.float64]


class GaussianMixtureClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One Gaussian a class, fitted by EM (Dempster et al., 1977). A label of -1 marks an unlabelled row.

    Each covariance is drawn towards the features' overall variances as if by `prior_rows` extra rows,
    so a class may have fewer rows than there are features. `reg_covar` is then added to its diagonal.
    """

    def __init__(
        self, *, prior_rows: float = 1.0, reg_covar: float = 0.0, max_iter: int = 50, tol: float = 1e-3
    ) -> None:
        self.prior_rows = prior_rows
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        if self.prior_rows <= 0:
            raise ValueError(f"prior_rows must be above 0, not {self.prior_rows!r}.")
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        self.classes_, codes = encode_labels(labels)
        unlabelled = codes == UNLABELLED
        membership = (codes[:, None] == np.arange(len(self.classes_))).astype(np.float64)
        self._maximise(rows, membership)
        self.n_iter_ = 1
        while unlabelled.any() and self.n_iter_ < self.max_iter:
            expected = self._posterior(rows[unlabelled])
            change = np.abs(expected - membership[unlabelled]).max()
            membership[unlabelled] = expected
            self._maximise(rows, membership)
            self.n_iter_ += 1
            if change < self.tol:
                break
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        return self._posterior(validate_data(self, X, dtype=np.float64, reset=False))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _maximise(self, rows: Floats, membership: Floats) -> None:
        sizes = membership.sum(axis=0)
        self.weights_ = sizes / sizes.sum()
        self.means_ = membership.T @ rows / sizes[:, None]
        prior = self.prior_rows * np.diag(np.where(np.ptp(rows, axis=0) > 0, rows.var(axis=0), 1.0))
        covariances = []
        for mean, shares, size in zip(self.means_, membership.T, sizes, strict=True):
            centred = rows - mean
            covariances.append(((centred.T * shares) @ centred + prior) / (size + self.prior_rows))
        self.covariances_ = np.stack(covariances) + self.reg_covar * np.eye(rows.shape[1])

    def _posterior(self, rows: Floats) -> Floats:
        log_joint = []
        for weight, mean, covariance in zip(self.weights_, self.means_, self.covariances_, strict=True):
            factor = np.linalg.cholesky(covariance)
            whitened = solve_triangular(factor, (rows - mean).T, lower=True)
            log_joint.append(np.log(weight) - np.log(factor.diagonal()).sum() - (whitened**2).sum(axis=0) / 2)
        return np.asarray(softmax(np.column_stack(log_joint), axis=1), dtype=np.float64)

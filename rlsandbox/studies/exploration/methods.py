"""The structure of a table that has no target: clusters, and maps in two dimensions."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score
from sklearn.neural_network import MLPRegressor

from rlsandbox.core.errors import InputError
from rlsandbox.studies.exploration.stored import Map
from rlsandbox.tables.features import Features

Floats = NDArray[np.float64]
SAMPLE_ROWS = 3_000
"""The silhouette is measured, and the autoencoder trained, on at most this many rows."""
WIDE, COMPONENTS = 300, 50
"""The autoencoder gets a wider table as so many principal components."""
EXAMPLES = 6


@dataclass(frozen=True)
class Clustering:
    k: int
    labels: NDArray[np.int64]
    silhouettes: dict[int, float]
    """For each k that was tried."""


def encode_for_exploring(features: Features) -> Floats:
    rows: Floats = features.encoder().fit_transform(features.frame)
    if len(rows) < 3 or np.count_nonzero(np.ptp(rows, axis=0)) < 2:
        raise InputError(
            "Exploring needs at least 3 rows and 2 columns that vary. Add some, or drop fewer.\n" + features.describe()
        )
    return rows


def find_clusters(rows: Floats, max_clusters: int, seed: int) -> Clustering:
    """k-means, with the k whose clusters have the best mean silhouette (Rousseeuw, 1987)."""
    sample = _sample(len(rows), seed)
    most = min(max_clusters, len(np.unique(rows, axis=0)), len(rows) - 1)
    labels, silhouettes = {}, {}
    for k in range(2, most + 1):
        labels[k] = KMeans(k, n_init=4, random_state=seed).fit_predict(rows).astype(np.int64)
        # One row of each cluster, since a sample can miss a small one.
        measured = np.union1d(sample, np.unique(labels[k], return_index=True)[1])
        silhouettes[k] = float(silhouette_score(rows[measured], labels[k][measured]))
    best = max(silhouettes, key=silhouettes.__getitem__)
    return Clustering(best, labels[best], silhouettes)


def find_examples(rows: Floats, labels: NDArray[np.int64]) -> list[list[int]]:
    """Of each cluster, the rows that are nearest to its centre, without their copies."""
    examples = []
    for cluster in np.unique(labels):
        members = np.flatnonzero(labels == cluster)
        _, nearest = np.unique(np.linalg.norm(rows[members] - rows[members].mean(axis=0), axis=1), return_index=True)
        examples.append(members[nearest[:EXAMPLES]].tolist())
    return examples


def pca_map(rows: Floats, seed: int) -> Map:
    pca = PCA(2, random_state=seed)
    points = pca.fit_transform(rows)
    return _measured(points, rows, pca.inverse_transform(points))


def autoencoder_map(rows: Floats, seed: int) -> Map:
    """The middle layer of a network that is trained to give back its input through two units."""
    if rows.shape[1] > WIDE:  # on an embedding's many faint columns, training would stop before it had begun
        pca = PCA(min(COMPONENTS, len(rows)), random_state=seed)
        points, rebuilt = _through_two_units(pca.fit_transform(rows).astype(np.float64), seed)
        return _measured(points, rows, pca.inverse_transform(rebuilt))
    points, rebuilt = _through_two_units(rows, seed)
    return _measured(points, rows, rebuilt)


def _through_two_units(rows: Floats, seed: int) -> tuple[Floats, Floats]:
    network = MLPRegressor(
        hidden_layer_sizes=(32, 2, 32), activation="tanh", solver="lbfgs", max_iter=500, random_state=seed
    )
    sample = rows[_sample(len(rows), seed)]
    with warnings.catch_warnings():
        # The budget is fixed on purpose, and the error that it leaves is reported.
        warnings.simplefilter("ignore", ConvergenceWarning)
        network.fit(sample, sample)
    points = rows
    for weights, biases in zip(network.coefs_[:2], network.intercepts_[:2], strict=True):
        points = np.tanh(points @ weights + biases)
    return points, network.predict(rows)


def _sample(rows: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(rows)[:SAMPLE_ROWS]


def _measured(points: Floats, rows: Floats, rebuilt: Floats) -> Map:
    error = float(np.mean((rows - rebuilt) ** 2))
    return Map(points=points, explained_variance=1 - error / float(rows.var(axis=0).mean()), reconstruction_error=error)

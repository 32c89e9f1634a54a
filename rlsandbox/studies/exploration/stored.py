"""What an exploration stores for its results."""

from collections.abc import Sequence

import numpy as np

from rlsandbox.records.run_folder import Outputs


class Clusters(Outputs):
    labels: np.ndarray
    """Each row's cluster."""
    typical: list[tuple[str, Sequence[float | str]]]
    """Each column's name, with its mean or its commonest category in each cluster."""
    examples: list[list[int]] = []  # noqa: RUF012 (pydantic copies it)
    """For a table of images, sounds or texts: the rows that are nearest to each cluster's centre."""


class Map(Outputs):
    points: np.ndarray
    """[rows, 2]."""
    explained_variance: float
    """The share of the encoded table's variance that can be rebuilt from the points."""
    reconstruction_error: float
    """The mean squared error of an encoded cell, rebuilt from the points."""

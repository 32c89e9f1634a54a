"""The convention that the semi-supervised classifiers share: a label of -1 means no label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets

UNLABELLED = -1


def encode_labels(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The classes, and each row's index into them or -1. In a plain -1/+1 problem, -1 is a class."""
    labelled = labels != UNLABELLED
    if set(labels[labelled]) == {1}:
        labelled[:] = True
    check_classification_targets(labels[labelled])
    codes = np.full(len(labels), UNLABELLED)
    classes, codes[labelled] = np.unique(labels[labelled], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"The labelled rows hold {len(classes)} class(es), and at least 2 are needed.")
    return classes, codes

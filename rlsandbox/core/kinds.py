"""Whether a target holds classes or a quantity. Tables and networks decide it by this one rule."""

from typing import Literal, get_args

import numpy as np

Kind = Literal["classification", "regression"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_MOST_WHOLE_CLASSES = 10


def infer_kind(labels: np.ndarray) -> Kind:
    """Text, any two values, and a few whole numbers that repeat are classes. `labels` has no gaps."""
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = len(np.unique(labels))
    are_few = distinct <= _MOST_WHOLE_CLASSES
    do_repeat = distinct == 1 or distinct <= len(labels) / 2
    are_whole = (labels % 1 == 0).all()
    return "classification" if distinct == 2 or (are_few and do_repeat and are_whole) else "regression"

"""Comparing models over cross-validation folds, which are not independent: they share training rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from rlsandbox.reports.statistics import LEVEL


class FoldTest(NamedTuple):
    difference: float
    low: float
    high: float
    p_value: float


def corrected_t_test(differences: ArrayLike, test_to_train: float) -> FoldTest:
    """The two-sided corrected resampled t-test (Nadeau and Bengio, 2003) of one difference for each fold.

    `test_to_train` is the ratio of test rows to training rows. It is added to the usual 1/n of the variance.
    """
    values = np.asarray(differences, dtype=float)
    count = len(values)
    if count < 2:
        return FoldTest(float(values[0]) if count else math.nan, math.nan, math.nan, math.nan)
    mean, error = float(values.mean()), math.sqrt((1 / count + test_to_train) * values.var(ddof=1))
    if error == 0:
        return FoldTest(mean, mean, mean, float(mean == 0))
    margin = error * float(stats.t.ppf((1 + LEVEL) / 2, count - 1))
    return FoldTest(mean, mean - margin, mean + margin, 2 * float(stats.t.sf(abs(mean) / error, count - 1)))

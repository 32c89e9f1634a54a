"""The values that a mean cannot lie beyond, and so neither can its interval."""

import math

from rlsandbox.records.manifest import Group
from rlsandbox.reports.statistics import NO_INTERVAL, UNBOUNDED, Bounds

_SHARE, _SIZE = (0.0, 1.0), (0.0, math.inf)
_BY_MEANING = {
    "success": _SHARE,
    "epsilon": _SHARE,
    "accuracy": _SHARE,
    "roc_auc": _SHARE,
    "regret": _SIZE,
    "gradient_norm": _SIZE,
    "log_loss": _SIZE,
    "mae": _SIZE,
    "mse": _SIZE,
    "episode_length": (1.0, math.inf),
    "r2": (-math.inf, 1.0),
    "gradient_cosine": (-1.0, 1.0),
}


def bounds_of(group: Group, tag: str) -> Bounds:
    """The study's own, or else those that follow from what the tag means."""
    if group.has_fixed_luck:
        return NO_INTERVAL
    if tag not in group.bounds:
        return _BY_MEANING.get(tag.split("/")[:2][-1], UNBOUNDED)
    low, high = group.bounds[tag]
    return -math.inf if low is None else low, math.inf if high is None else high

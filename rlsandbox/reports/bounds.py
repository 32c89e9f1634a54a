"""The values that a mean cannot lie beyond, and so neither can its interval."""

import math

from rlsandbox.records.manifest import Group


def bounds_of(group: Group, tag: str) -> tuple[float, float]:
    low, high = group.bounds.get(tag, (None, None))
    return -math.inf if low is None else low, math.inf if high is None else high

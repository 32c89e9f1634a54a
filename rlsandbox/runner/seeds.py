"""The seeds of a job."""

import reprlib
from collections.abc import Iterable

from rlsandbox.core.errors import InputError, limited_list, whole_number
from rlsandbox.core.limits import LIMITS


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    """A count stands for the seeds from 0 on."""
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        return list(range(whole_number("seeds", seeds)))
    listed = [whole_number("each seed", seed, least=0) for seed in limited_list("seeds", seeds, LIMITS["seeds"])]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"seeds must be a count, or a list of different seeds, not {reprlib.repr(listed)}.")
    return listed

"""The seeds of a job."""

from collections.abc import Iterable

from rlsandbox.core.errors import InputError, whole_number


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    """A count stands for the seeds from 0 on."""
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        return list(range(whole_number("seeds", seeds)))
    listed = [whole_number("each seed", seed, least=0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"seeds must be a count, or a list of different seeds, not {listed}.")
    return listed

"""Finds by play whether an env follows its seed. One that seeds itself gives every run the same luck, or none twice."""

import contextlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

from rlsandbox.core.fingerprints import digest
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs.driver import Driver, Latest
from rlsandbox.envs.generators import generator_states
from rlsandbox.envs.random_play import random_steps
from rlsandbox.envs.trust import Env

_STEPS = 30
_REMEDY = "Let reset seed only when it is given a seed, as super().reset(seed=seed) does, and draw from self.np_random."


class Seeding(NamedTuple):
    fault: str = ""
    """What a reader of its numbers must know."""
    has_fixed_luck: bool = False
    """Whether all seeds meet the same draws, so that an interval over seeds would leave the env's luck out."""


class _Walk(NamedTuple):
    generators: list[tuple[str, str]]
    outcome: str


def seeding_of(make: Callable[[], Env]) -> Seeding:
    try:
        first, again, other = (_walk(make, seed) for seed in (1, 1, 2))
    except Exception:  # for the run to report, with its traceback
        return Seeding()
    if first.outcome != again.outcome:
        unseeded = [name for name, state in first.generators if (name, state) not in again.generators]
        cause = f"it seeds {unseeded[0]} from the system" if unseeded else "it draws on something that no seed reaches"
        return Seeding(f"the env does not repeat with the same seed, as {cause}. So each launch differs. {_REMEDY}")
    fixed = [name for name, state in first.generators if (name, state) in other.generators]
    if fixed and first.outcome == other.outcome:
        cause = f"the env's reset gives {fixed[0]} a fixed seed, so every episode of every run meets the same luck"
        return Seeding(f"{cause}, and its score holds for that luck alone. {_REMEDY}", has_fixed_luck=True)
    return Seeding()


def _walk(make: Callable[[], Env], seed: int) -> _Walk:
    """From the second reset on, as only the first is given a seed. The actions are the same for any seed."""
    with contextlib.closing(make()) as env, GlobalRandomness(seed), Driver(env, seed, Latest(), masks=True) as driver:
        driver.start()
        first = digest(driver.restart())
        generators = generator_states(env)
        return _Walk(generators, digest(first, *map(digest, itertools.islice(random_steps(driver, 0), _STEPS))))

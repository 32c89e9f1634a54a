"""Random steps on a copy of an env, which show what its spaces do not declare."""

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs.driver import Driver, Latest
from rlsandbox.envs.parts import parts_of
from rlsandbox.envs.scaling import Spread, has_pixels, is_scalable, is_wide
from rlsandbox.envs.trust import Env

Spreads = dict[tuple[Any, ...], Spread]
"""By the path of each part that has wide bounds."""

_ROUNDS, _STEPS = 10, 100
"""Each round has a seed of its own, as an env may draw its world from that."""
_MOST_NUMBERS = 2**23


def random_steps(driver: Driver, seed: int) -> Iterator[tuple[Any, float]]:
    """Observations and rewards without end, on a driver that has been started."""
    actions: Any = copy.deepcopy(driver.env.action_space)
    actions.seed(seed)
    is_discrete = isinstance(actions, spaces.Discrete)
    while True:
        if is_discrete:  # several times quicker than `sample`
            legal = range(actions.n) if (mask := driver.latest.mask) is None else mask.nonzero()[0]
            action = int(actions.start + legal[int(actions.np_random.random() * len(legal))])
        else:
            action = actions.sample()
        observation, reward, terminated, truncated = driver.step(action)
        yield observation, reward
        if terminated or truncated:
            yield driver.reset()[0], 0.0


def spreads_in_play(env: Env, space: Space[Any]) -> Spreads:
    """A fault ends a round early, and is left for the run to report at its own step."""
    parts = [part for part in parts_of(space) if isinstance(part.space, spaces.Box) and is_scalable(part)]
    rows: dict[Any, list[np.ndarray]] = {part: [] for part in parts if is_wide(part)}
    stride = 1 + _ROUNDS * _STEPS * sum(len(part.low) for part in rows) // _MOST_NUMBERS
    for seed in range(_ROUNDS):
        with contextlib.suppress(Exception), GlobalRandomness(seed), Driver(env, seed, Latest(), masks=True) as driver:
            steps = itertools.chain([(driver.start(), 0.0)], random_steps(driver, seed))
            for observation, _ in itertools.islice(steps, 0, _STEPS, stride):
                for part, seen in rows.items():
                    seen.append(part.read(observation).astype(float))
    spreads = {}
    for part, seen in rows.items():
        numbers = np.reshape(seen, (-1, 1 if has_pixels(part) else len(part.low)))
        if len(numbers := numbers[np.isfinite(numbers).all(axis=1)]):
            spreads[part.path] = Spread.of(numbers)
    return spreads

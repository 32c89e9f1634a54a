"""Where a new agent's input scalings come from."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import Space

from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.scaling import Scaling
from rlsandbox.envs.sources import EnvSource

Scaler = Callable[[ArrayEncoder, Space[Any], int, Scaling | None], Scaling]
"""From an encoder, the space that it reads, its task and a scaling to keep where that suits, to its scaling."""


def by_bounds(encoder: ArrayEncoder, space: Space[Any], task: int, like: Scaling | None) -> Scaling:
    """For an agent that is attached with no env at hand."""
    return encoder.fitting_scaling(lambda: {})


def by_random_play(sources: Sequence[EnvSource]) -> Scaler:
    def scaler(encoder: ArrayEncoder, space: Space[Any], task: int, like: Scaling | None) -> Scaling:
        source = sources[task]
        # A user's `make_encoder` may ask for a space of its own, which the env never gives.
        return encoder.fitting_scaling(lambda: source.spreads if space is source.observation_space else {}, like)

    return scaler

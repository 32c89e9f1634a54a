"""An env's observations and spaces as Stable-Baselines3 can take them."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.parts import Codes, Part, parts_of

_SMALLEST_FOR_CNN = 36


def suits_cnn(space: Space[Any]) -> bool:
    if not (isinstance(space, spaces.Box) and is_image_space(space)) or isinstance(space, Codes):
        return False
    return min(space.shape[1:] if is_image_space_channels_first(space) else space.shape[:2]) >= _SMALLEST_FOR_CNN


class ArrayView(ArrayEncoder):
    def __init__(self, space: Space[Any], *, codes: bool, has_cnn: bool) -> None:
        super().__init__(space, codes=codes)
        is_pixels = len(self.shape) == 3 and is_image_space(space)
        self.space = space if is_pixels else spaces.Box(-np.inf, np.inf, self.shape, np.float32)
        self._reader = "a CNN" if has_cnn else "an MLP"
        self._scaling = ", divided by 255" if is_pixels else ""

    def __str__(self) -> str:
        if not self.images:
            return super().__str__()
        return f"an image of {'x'.join(map(str, self.shape))}{self._scaling}, for {self._reader}"


class DictView:
    """For a policy that takes each key apart. Goals keep their values, as the env's `compute_reward` reads them."""

    is_plain = False

    def __init__(self, space: spaces.Dict) -> None:
        self._readers: dict[str, Callable[[Any], np.ndarray]] = {}
        self.space = spaces.Dict()
        for key, inner in space.items():
            is_small_image = is_image_space(inner) and not suits_cnn(inner)
            is_known = type(inner) in (spaces.Box, spaces.MultiBinary) or (
                type(inner) is spaces.Discrete and inner.start == 0
            )
            if is_known and not is_small_image:
                self._readers[key], self.space[key] = _Checked(Part(inner, (key,))), inner
            elif parts_of(inner):
                self._readers[key] = flat = ArrayEncoder(spaces.Dict({key: inner}), codes=True)
                self.space[key] = spaces.Box(-np.inf, np.inf, flat.shape, np.float32)

    def __call__(self, observation: Any) -> dict[str, np.ndarray]:
        return {key: read(observation) for key, read in self._readers.items()}

    def __str__(self) -> str:
        ways = (f"{key}: for {'a CNN' if suits_cnn(inner) else 'an MLP'}" for key, inner in self.space.items())
        return f"a Dict ({'; '.join(ways)})"


class _Checked:
    def __init__(self, part: Part) -> None:
        self._part = part

    def __call__(self, observation: Any) -> np.ndarray:
        return self._part.read(observation).astype(self._part.dtype).reshape(self._part.shape)


class SpacesOnly(gymnasium.Env[Any, Any]):
    """What a model is built with: the view's observations, and actions counted from 0."""

    def __init__(self, view: Any, actions: Space[Any]) -> None:
        if isinstance(actions, spaces.Discrete):
            actions = spaces.Discrete(actions.n)
        elif isinstance(actions, spaces.MultiDiscrete):
            actions = spaces.MultiDiscrete(actions.nvec)
        self.observation_space, self.action_space = copy.deepcopy((view.space, actions))

"""What MiniGrid's envs know and do not declare: that their images are codes, their missions, and their time limit."""

import itertools
import sys
from typing import Any

import gymnasium
from gymnasium import Space, spaces

from rlsandbox.envs.parts import Codes, Texts

_COUNTS = (11, 6, 4)
"""Of objects, colours and states. The whole grid's view gives the agent's direction as its state."""
_KEEP_CODES = {"ImgObsWrapper", "FullyObsWrapper", "ViewSizeWrapper", "FrameStackObservation"}


def is_minigrid(env: gymnasium.Env[Any, Any]) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def described_space(layers: list[Any]) -> Space[Any]:
    """The outermost layer's observation space, with `Codes` and `Texts` where they apply."""
    space: Space[Any] = layers[0].observation_space
    if not is_minigrid(layers[0]):
        return space
    changing = [layer for layer in layers[:-1] if _image_of(layer) != _image_of(layer.env)]
    has_codes = all(type(layer).__name__ in _KEEP_CODES for layer in changing)
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _described(inner, has_codes and key == "image")) for key, inner in space.items()])
    return _described(space, has_codes)


def _image_of(layer: Any) -> Space[Any] | None:
    space = layer.observation_space
    return space.spaces.get("image") if isinstance(space, spaces.Dict) else space


def _described(space: Any, has_codes: bool) -> Space[Any]:
    if has_codes and isinstance(space, spaces.Box):
        return Codes(space, _COUNTS)
    if type(space).__name__ == "MissionSpace":  # BabyAI's subclass does not list its missions
        choices = itertools.product(*space.ordered_placeholders or ())
        return Texts(list(dict.fromkeys(itertools.starmap(space.mission_func, choices))))
    return space  # type: ignore[no-any-return]

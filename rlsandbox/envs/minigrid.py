"""What MiniGrid's envs know and do not declare: that their images are codes, their missions, and their time limit."""

import itertools
import sys
from typing import Any

import gymnasium
import numpy as np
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
    changed_by = {type(layer).__name__ for layer in changing} - _KEEP_CODES
    if not isinstance(space, spaces.Dict):
        return _image(space, changed_by)
    return spaces.Dict(
        [(key, _image(each, changed_by) if key == "image" else _mission(each)) for key, each in space.items()]
    )


def _image_of(layer: Any) -> Space[Any] | None:
    space = layer.observation_space
    return space.spaces.get("image") if isinstance(space, spaces.Dict) else space


def _image(space: Space[Any], changed_by: set[str]) -> Space[Any]:
    if isinstance(space, spaces.Box) and not changed_by:
        return Codes(space, _COUNTS)
    if changed_by == {"OneHotPartialObsWrapper"}:  # it declares values up to 255
        return spaces.Box(0, 1, space.shape, np.uint8)
    return space


def _mission(space: Any) -> Space[Any]:
    if type(space).__name__ == "MissionSpace":  # BabyAI's subclass does not list its missions
        choices = itertools.product(*space.ordered_placeholders or ())
        return Texts(list(dict.fromkeys(itertools.starmap(space.mission_func, choices))))
    return space  # type: ignore[no-any-return]

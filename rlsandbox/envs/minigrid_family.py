"""A family of tasks that were designed elsewhere: four of MiniGrid's envs (Chevalier-Boisvert et al., 2023)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from rlsandbox.core.errors import import_extra
from rlsandbox.envs.families import EnvFamily, Role, Task
from rlsandbox.envs.sources import EnvSource

_NAMES = ("Empty-Random-6x6", "LavaGapS5", "LavaGapS6", "Dynamic-Obstacles-Random-5x5")
_VIEW, _OBJECT_KINDS, _TIME_LIMIT = 5, 11, 40


class MiniGrids(EnvFamily):
    """Four of MiniGrid's envs: reach a goal, past lava or moving obstacles. Needs the minigrid extra."""

    name = "minigrid"
    score_bounds = (-1, 1)
    threshold = 0.5
    steps = 4_000
    evaluations = 20
    roles = ("training",)
    settings: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 1e-3,
        "double": True,
        "max_grad_norm": 10,
        "gamma": 0.9,
        "n_steps": 3,
        "batch_size": 32,
        "train_freq": 2,
        "target_update_interval": 100,
        "learning_starts": 200,
    }
    rates: ClassVar[Mapping[str, float]] = {"separate": 0.001, "shared": 0.003, "pooled": 0.001, "conditioned": 0.001}

    def tasks(self, role: Role, seed: int) -> list[Task]:
        import_extra("minigrid", "minigrid", "the minigrid family")
        return [Task(name, EnvSource(_small_view, env_id=f"minigrid:MiniGrid-{name}-v0")) for name in _NAMES]


class _SmallView(gymnasium.ObservationWrapper[np.ndarray, Any, dict[str, Any]]):
    """The kind of object in each cell in sight, one-hot. The actions are left, right and forward."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.MultiBinary(_VIEW * _VIEW * _OBJECT_KINDS)
        self.action_space = gymnasium.spaces.Discrete(3)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        return np.asarray(observation["image"][..., :1] == np.arange(_OBJECT_KINDS), np.int8).ravel()


def _small_view(env_id: str) -> gymnasium.Env[Any, Any]:
    return _SmallView(gymnasium.make(env_id, agent_view_size=_VIEW, max_steps=_TIME_LIMIT))

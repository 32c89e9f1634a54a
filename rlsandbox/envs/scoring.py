"""Which layer of a wrapped env pays the score, and what the wrappers beneath it have made of the rewards."""

import contextlib
import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import ClipReward, NormalizeReward, RecordEpisodeStatistics

from rlsandbox.envs.protocol import checked_reward
from rlsandbox.envs.trust import Env, layers


def keeps_records(layer: object) -> bool:
    return isinstance(layer, RecordEpisodeStatistics) or _is_from_sb3(layer, "Monitor")


def _is_from_sb3(layer: object, *names: str) -> bool:
    """By name, as Stable-Baselines3 takes seconds to import."""
    kinds = type(layer).__mro__
    return any(kind.__name__ in names and kind.__module__.startswith("stable_baselines3.") for kind in kinds)


class Tap:
    """Listens to one layer's `step` and `reset` until `undo` closes."""

    def __init__(self, layer: Env, undo: contextlib.ExitStack) -> None:
        self.unread = self.total = 0.0
        self.resets = 0
        self.has_ended = False
        self.pays_vectors = False
        """Then a wrapper above makes one number of them, and there is no score beneath that."""
        self._step, self._reset = layer.step, layer.reset
        attributes = vars(layer)
        for name in ("step", "reset"):
            if name in attributes:
                undo.callback(setattr, layer, name, attributes[name])
            undo.callback(attributes.pop, name)
            attributes[name] = getattr(self, name)

    def step(self, action: Any) -> Any:
        step = self._step(action)
        if isinstance(step[1], np.ndarray | list | tuple) and np.size(step[1]) > 1:
            self.pays_vectors, reward = True, 0.0
        else:
            reward = checked_reward(step[1])
        self.unread += reward
        self.total += reward
        self.has_ended = bool(step[2] or step[3])
        return step

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        self.resets += 1
        return self._reset(*arguments, **keywords)

    def restart(self, **options: Any) -> None:
        """Reset the layer past the wrappers above it."""
        self.reset(**options)
        self.unread = 0.0

    def read(self) -> float:
        """What was paid since the last reading."""
        paid, self.unread = self.unread, 0.0
        return paid


class Scoring:
    """The score is paid beneath the innermost wrapper that records episodes, splits them, or rescales rewards."""

    def __init__(self, env: Env, undo: contextlib.ExitStack) -> None:
        self._layers = list(layers(env))
        borders = [depth for depth, layer in enumerate(self._layers) if _is_above_the_score(layer)]
        self._scored = borders[-1] + 1 if borders else 0
        recorded = max((depth for depth in borders if keeps_records(self._layers[depth])), default=0)
        self._suspects = [
            depth for depth, layer in enumerate(self._layers) if depth >= recorded and _may_change_rewards(layer)
        ]
        depths = {*self._suspects, *(depth + 1 for depth in (*self._suspects, *borders))}
        self._taps = {depth: Tap(self._layers[depth], undo) for depth in depths}
        self.tap = self._taps[self._scored] if borders else None
        """On the layer that pays the score, unless that is the outermost."""
        self._payers = [self._taps[depth + 1] for depth in reversed(borders)]

    def paid(self, reward: float) -> float:
        """What the latest step, which gave the agent `reward`, adds to the score."""
        for tap in self._payers:
            if not tap.pays_vectors:
                return tap.read()
        return reward

    def notes(self) -> list[str]:
        """A sentence for each wrapper that has changed the rewards so far, where the score's meaning is in doubt."""
        notes = []
        for depth in self._suspects:
            above, beneath = self._taps[depth], self._taps[depth + 1]
            if not (beneath.pays_vectors or math.isclose(above.total, beneath.total, rel_tol=1e-6, abs_tol=1e-9)):
                name, border = (type(self._layers[each]).__name__ for each in (depth, self._scored - 1))
                notes.append(
                    f"the wrapper {name} changes the rewards, and is part of the score. To score without it, "
                    "give an eval_env that lacks it, or put RecordEpisodeStatistics beneath it."
                    if depth >= self._scored
                    else f"the wrapper {name} changes the rewards, but lies above {border}, so it is not in the score."
                )
        return notes


def _is_above_the_score(layer: object) -> bool:
    is_for_atari = _is_from_sb3(layer, "ClipRewardEnv", "EpisodicLifeEnv")
    return keeps_records(layer) or is_for_atari or isinstance(layer, NormalizeReward | ClipReward)


def _may_change_rewards(layer: Any) -> bool:
    if not isinstance(layer, gymnasium.Wrapper) or _is_above_the_score(layer):
        return False
    return isinstance(layer, gymnasium.RewardWrapper) or not str(layer.step.__module__).startswith("gymnasium.")

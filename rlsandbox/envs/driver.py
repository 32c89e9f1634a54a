"""The one way in which an env is reset and stepped, in training and in evaluation."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from rlsandbox.envs.generators import generators_seeded
from rlsandbox.envs.masks import ask_for_mask, checked_mask, mask_giver, mask_size
from rlsandbox.envs.protocol import checked_reward, first_reset
from rlsandbox.envs.scoring import Scoring
from rlsandbox.envs.trust import Env, why_no_table

Step = tuple[Any, float, bool, bool]
"""The observation, the reward to learn from, and whether the episode terminated or was truncated."""


class Latest:
    """What one env said last beside its observation. It is no learned state, so a copy starts blank."""

    __slots__ = ("info", "info_was_read", "mask")

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.info: Mapping[str, Any] = {}
        self.info_was_read = False
        self.mask: np.ndarray | None = None
        """None where every action is legal."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Latest, ()


class Driver:
    """Seeds an env, checks what it gives, and keeps its score. After a `with` block, it is as it was found."""

    def __init__(self, env: Env, seed: int, latest: Latest, *, masks: bool) -> None:
        self.env, self.latest, self._seed = env, latest, seed
        self.score = 0.0
        """Of the episode so far. It is the sum of the rewards, unless wrappers shape those only for learning."""
        self.paid = 0.0
        """What the last step added to it."""
        self.checksum = 0
        """Of all observations and rewards so far, where a subclass keeps one."""
        self.offers_masks = False
        """Whether the env has given a mask."""
        self.has_masks = False
        """Whether it has, and they are heeded."""
        self._giver, self._mask_size = mask_giver(env), mask_size(env.action_space) if masks else 0
        self._undo = contextlib.ExitStack()
        self._undo.callback(latest.clear)
        if why_no_table(env):
            self._undo.enter_context(generators_seeded(env, seed))
        self.scoring = Scoring(env, self._undo)
        self._tap = self.scoring.tap

    def start(self) -> Any:
        observation, info = first_reset(self.env, self._seed)
        if self._tap and not self._tap.resets:  # an instance that was left with lives to go
            self._tap.restart(seed=self._seed)
            observation, info = first_reset(self.env, self._seed)
        self._record_info(info, False, False)
        return observation

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = checked_reward(reward)
        self.paid = self.scoring.paid(reward) if self._tap else reward
        self.score += self.paid
        self._record_info(info, terminated, truncated)
        return observation, reward, bool(terminated), bool(truncated)

    def reset(self) -> tuple[Any, float | None]:
        """Also gives the episode's score. None where a wrapper has ended only a life, and the score goes on."""
        resets = self._tap.resets if self._tap else 0
        observation, info = self.env.reset()
        self._record_info(info, False, False)
        if self._tap and self._tap.resets == resets:
            return observation, None
        score, self.score = self.score, 0.0
        return observation, score

    def next_life(self) -> Any:
        """After an ending: the observation that the scored episode goes on from, or None if it is over."""
        if self._tap is None or self._tap.has_ended:
            return None
        observation, score = self.reset()
        return observation if score is None else None

    def restart(self) -> Any:
        """Begins a scored episode, even where the last was cut off with lives left."""
        observation, score = self.reset()
        if score is None and self._tap:
            self._tap.restart()
            observation, _ = self.reset()
        return observation

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def _record_info(self, info: Any, terminated: bool, truncated: bool) -> None:
        latest = self.latest
        latest.info = info = info or {}
        if self.offers_masks or self._giver is not None or "action_mask" in info:
            self.offers_masks, self.has_masks = True, self._mask_size > 0
            if self.has_masks:
                latest.mask = None if terminated else self._mask(info, has_ended=truncated)

    def _mask(self, info: Mapping[str, Any], *, has_ended: bool) -> np.ndarray | None:
        given = info.get("action_mask") if self._giver is None else ask_for_mask(self._giver)
        return checked_mask(given, self._mask_size, has_ended=has_ended)

    def state_dict(self) -> dict[str, Any]:
        raise TypeError("this env is not being recorded")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise TypeError("this env is not being recorded")

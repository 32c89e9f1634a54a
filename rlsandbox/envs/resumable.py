"""Takes an env back to where a checkpoint left it, without pickling it."""

import struct
import zlib
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.protocol import first_observation
from rlsandbox.envs.trust import Env, layers

Step = tuple[Any, Any, bool, bool, dict[str, Any]]


class ReplayMismatchError(RuntimeError):
    """The env did not repeat itself, so the run cannot go on from its checkpoint."""


class SeededEnv:
    """An env as a loop drives it, seeded at its first reset. The subclasses can also be checkpointed."""

    def __init__(self, env: Env, seed: int) -> None:
        self.env, self._seed = env, seed

    def start(self) -> Any:
        return first_observation(self.env, self._seed)

    def reset(self) -> Any:
        return self.env.reset()[0]

    def step(self, action: int) -> Step:
        return self.env.step(action)

    def state_dict(self) -> dict[str, Any]:
        raise TypeError("this env is not being recorded")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise TypeError("this env is not being recorded")


class StoredEnv(SeededEnv):
    """A finite MDP: its state, its clock and its generator are all there is to it."""

    def __init__(self, env: Env, seed: int) -> None:
        super().__init__(env, seed)
        self._clocks: list[tuple[Any, str]] = [
            (layer, "_elapsed_steps") for layer in layers(env) if isinstance(layer, TimeLimit)
        ]
        if isinstance(env.unwrapped, FiniteMDP):
            self._clocks.append((env.unwrapped, "elapsed"))

    def state_dict(self) -> dict[str, Any]:
        return {
            "state": int(self.env.unwrapped.s),  # type: ignore[attr-defined]
            "elapsed": getattr(*self._clocks[0]) if self._clocks else 0,
            "generator": self.env.np_random.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.env.unwrapped.s = state["state"]  # type: ignore[attr-defined]
        for owner, name in self._clocks:
            setattr(owner, name, state["elapsed"])
        self.env.np_random.bit_generator.state = state["generator"]


class ReplayedEnv(SeededEnv):
    """Any env that is deterministic given its seed: replay the actions, and check that all came out the same."""

    def __init__(self, env: Env, seed: int) -> None:
        super().__init__(env, seed)
        self._actions = array("i")
        self._checksum = 0

    def start(self) -> Any:
        observation = super().start()
        self._checksum = _checksum(observation, 0)
        return observation

    def reset(self) -> Any:
        observation = super().reset()
        self._checksum = _checksum(observation, self._checksum)
        return observation

    def step(self, action: int) -> Step:
        step = self.env.step(action)
        self._actions.append(action)
        self._checksum = _checksum(step[0], zlib.crc32(struct.pack("d", step[1]), self._checksum))
        return step

    def state_dict(self) -> dict[str, Any]:
        return {"actions": np.array(self._actions), "checksum": self._checksum}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Expects an env that has been started and has taken no step."""
        for action in state["actions"]:
            _, _, terminated, truncated, _ = self.step(int(action))
            if terminated or truncated:
                self.reset()
        if self._checksum != state["checksum"]:
            raise ReplayMismatchError("the env gave other observations or rewards for the same seed and actions")


def _checksum(observation: Any, checksum: int) -> int:
    if isinstance(observation, np.ndarray):
        return zlib.crc32(observation.tobytes(), checksum)
    if isinstance(observation, tuple | Mapping):
        for part in observation.values() if isinstance(observation, Mapping) else observation:
            checksum = _checksum(part, checksum)
        return checksum
    return zlib.crc32(np.asarray(observation).tobytes(), checksum)

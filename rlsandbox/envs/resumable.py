"""Takes an env back to where a checkpoint left it, without pickling it."""

import struct
import zlib
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from rlsandbox.envs.driver import Driver, Step
from rlsandbox.envs.finite import FiniteMDP
from rlsandbox.envs.trust import layers


class ReplayMismatchError(RuntimeError):
    """The env did not repeat itself, so the run cannot go on from its checkpoint."""


class StoredEnv(Driver):
    """A finite MDP: its state, its clock and its generator are all there is to it."""

    def state_dict(self) -> dict[str, Any]:
        clocks = self._clocks()
        return {
            "state": int(self.env.unwrapped.s),  # type: ignore[attr-defined]
            "elapsed": getattr(*clocks[0]) if clocks else 0,
            "generator": self.env.np_random.bit_generator.state,
            "score": self.score,
            "info": dict(self.latest.info),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        core: Any = self.env.unwrapped
        core.s, self.score = state["state"], state["score"]
        for owner, name in self._clocks():
            setattr(owner, name, state["elapsed"])
        self.env.np_random.bit_generator.state = state["generator"]
        self._hear(state["info"], False, False)

    def _clocks(self) -> list[tuple[Any, str]]:
        clocks = [(layer, "_elapsed_steps") for layer in layers(self.env) if isinstance(layer, TimeLimit)]
        return [*clocks, (self.env.unwrapped, "elapsed")] if isinstance(self.env.unwrapped, FiniteMDP) else clocks


class ReplayedEnv(Driver):
    """Any env that is deterministic given its seed: replay the actions, and check that all came out the same."""

    def start(self) -> Any:
        observation = super().start()
        self._actions, self.checksum = array("i"), _checksum(observation, 0)
        return observation

    def reset(self) -> tuple[Any, float | None]:
        observation, score = super().reset()
        self.checksum = _checksum(observation, self.checksum)
        return observation, score

    def step(self, action: int) -> Step:
        step = super().step(action)
        self._actions.append(action)
        self.checksum = _checksum(step[0], zlib.crc32(struct.pack("d", step[1]), self.checksum))
        return step

    def state_dict(self) -> dict[str, Any]:
        return {"actions": np.array(self._actions), "checksum": self.checksum}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Expects an env that has been started and has taken no step."""
        for action in state["actions"]:
            _, _, terminated, truncated = self.step(int(action))
            if terminated or truncated:
                self.reset()
        if self.checksum != state["checksum"]:
            raise ReplayMismatchError("the env gave other observations or rewards for the same seed and actions")


def _checksum(observation: Any, checksum: int) -> int:
    if isinstance(observation, np.ndarray):
        return zlib.crc32(observation.tobytes(), checksum)
    if isinstance(observation, tuple | Mapping):
        for part in observation.values() if isinstance(observation, Mapping) else observation:
            checksum = _checksum(part, checksum)
        return checksum
    values = np.asarray(observation)
    return checksum if values.dtype.hasobject else zlib.crc32(values.tobytes(), checksum)

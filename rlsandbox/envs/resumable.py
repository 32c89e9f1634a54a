"""Takes an env back to where a checkpoint left it, without pickling it."""

import struct
import zlib
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlsandbox.envs.driver import Driver, Latest, Step
from rlsandbox.envs.table import TransitionTable
from rlsandbox.envs.trust import Env, clocks, simulator_of
from rlsandbox.envs.twins import Twin


class ReplayMismatchError(RuntimeError):
    """The env did not repeat itself, so the run cannot go on from its checkpoint."""


class StoredEnv(Driver):
    """An env with a simulator: that one's state, the clocks and the generator are all there is to it."""

    def __init__(self, env: Env, seed: int, latest: Latest, *, masks: bool, table: TransitionTable | None) -> None:
        super().__init__(env, seed, latest, masks=masks)
        self.table, self.simulator = table, simulator_of(env, table)

    @property
    def elapsed(self) -> int:
        return next((getattr(*clock) for clock in clocks(self.env)), 0)

    @elapsed.setter
    def elapsed(self, steps: int) -> None:
        for owner, name in clocks(self.env):
            setattr(owner, name, steps)

    def state_dict(self) -> dict[str, Any]:
        return {"simulator": self.simulator.state_dict()} | self.around_the_simulator()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.simulator.load_state_dict(state["simulator"])
        self.put_around_the_simulator(state)

    def record_simulators_info(self) -> None:
        """After its simulator has taken steps in the env's place."""
        self._record_info(self.simulator.info(), False, False)

    def around_the_simulator(self) -> dict[str, Any]:
        generator = self.env.np_random.bit_generator.state
        info = dict(self.latest.info) if isinstance(self.simulator, Twin) else None  # any other can tell it anew
        return {"elapsed": self.elapsed, "generator": generator, "score": self.score, "info": info}

    def put_around_the_simulator(self, state: dict[str, Any]) -> None:
        self.elapsed, self.score = state["elapsed"], state["score"]
        self.env.np_random.bit_generator.state = state["generator"]
        self._record_info(self.simulator.info() if state["info"] is None else state["info"], False, False)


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

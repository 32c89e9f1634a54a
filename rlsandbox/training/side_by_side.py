"""Separate agents, one for each task, driven as one loop: the baseline for a shared trunk."""

from collections.abc import Iterable, Sequence
from typing import Any

from rlsandbox.agents.base import Agent
from rlsandbox.core.randomness import GlobalRandomness, Stream, derive_seed
from rlsandbox.training.budget import Stop
from rlsandbox.training.loop import Loop


class SideBySide(Loop):
    def __init__(self, loops: Sequence[Loop], seed: int) -> None:
        super().__init__(loops[0].agent, loops[0].budget)
        self.loops, self.is_compiled = loops, loops[0].is_compiled
        self.envs = [env for loop in loops for env in loop.envs]
        # With one stream for all, a dropout mask would depend on where the loops were paused.
        self._global_streams = []
        for index in range(len(loops)):
            with GlobalRandomness(derive_seed(seed, Stream.GLOBALS, index + 1)) as randomness:
                self._global_streams.append(randomness.state_dict())

    @property
    def agents(self) -> list[Agent]:
        return [loop.agent for loop in self.loops]

    def slow_parts(self) -> list[str]:
        return list(dict.fromkeys(part for loop in self.loops for part in loop.slow_parts()))

    def hand_over_statistics(self) -> None:
        for loop in self.loops:
            loop.hand_over_statistics()

    def notes(self) -> list[str]:
        return [note for loop in self.loops for note in loop.notes()]

    def run(self, stops: Iterable[Stop]) -> None:
        randomness = GlobalRandomness(0)
        for stop in stops:
            for index, loop in enumerate(self.loops):
                earlier = loop.episode
                randomness.load_state_dict(self._global_streams[index])
                loop.run([stop])
                self._global_streams[index] = randomness.state_dict()
                self._collect(index, earlier)
            self.step = stop.step

    def _collect(self, index: int, first: int) -> None:
        episodes = self.loops[index].episodes.since(first)
        episodes["task"] = episodes["task"] + index
        self.episodes.extend(*episodes.values())
        self.episode += len(episodes["task"])

    def state_dict(self) -> dict[str, Any]:
        loops = [loop.state_dict() for loop in self.loops]
        return {"loops": loops, "streams": self._global_streams, "episodes": self.episodes.since()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for loop, saved in zip(self.loops, state["loops"], strict=True):
            loop.load_state_dict(saved)
        self._global_streams = state["streams"]
        self.episodes.extend(*state["episodes"].values())
        self.step, self.episode = self.loops[0].step, sum(loop.episode for loop in self.loops)

"""Plays greedy episodes on a real env."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlsandbox.agents.base import Agent
from rlsandbox.envs.driver import Driver
from rlsandbox.training.episodes import Episode, EvalMetrics, measure, success_after


class Played(NamedTuple):
    score: float
    was_capped: bool
    measures: dict[str, float]


@dataclass
class Game:
    player: Agent
    task: int
    env: Driver
    horizon: int
    begins_episodes: bool
    """Whether the player's `begin_episode` is called."""
    eval_metrics: EvalMetrics | None
    watch: Callable[[], None] | None
    """Is called after each reset and each step."""

    def play(self, observation: Any) -> Played:
        """One episode, from what its reset gave."""
        env, episode, success, has_ended = self.env, Episode(), None, False
        self._begin_episode()
        self._see(observation, episode)
        for _ in range(self.horizon):
            action = self.player.predict(observation, self.task)
            observation, _, episode.terminated, episode.truncated = env.step(action)
            episode.actions.append(action)
            episode.rewards.append(env.paid)
            self._see(observation, episode)
            success = success_after(env.latest.info, success)
            if episode.terminated or episode.truncated:
                observation = env.next_life()
                if has_ended := observation is None:
                    break
                self._begin_episode()
        episode.truncated |= not has_ended
        score, measures = sum(episode.rewards), {} if success is None else {"success": success}
        if self.eval_metrics:
            measures |= measure(episode, self.eval_metrics)
        return Played(score, not has_ended, measures)

    def _begin_episode(self) -> None:
        if self.begins_episodes:
            self.player.begin_episode()

    def _see(self, observation: Any, episode: Episode) -> None:
        if self.watch:
            self.watch()
        if self.eval_metrics:  # copies, as envs may reuse their arrays and dicts
            episode.observations.append(copy.deepcopy(observation))
            episode.infos.append({name: copy.copy(value) for name, value in self.env.latest.info.items()})

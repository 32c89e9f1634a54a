"""What all training loops share: they pause at step boundaries, and pausing never changes the result."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.masks import doubts_about_masks
from rlsandbox.envs.normalisation import statistics_of
from rlsandbox.envs.trust import time_limit
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.episode_log import EpisodeLog


class Loop(ABC):
    is_compiled = False

    def __init__(self, agent: Agent, budget: Budget) -> None:
        self.agent, self.budget = agent, budget
        self.step = 0
        """Steps taken in each task."""
        self.episode = 0
        self.episodes = EpisodeLog()
        self.envs: list[Driver] = []
        self.first_notes: list[str] = []
        """From before its first step."""
        self._first_weights = agent.weights_before_any_update()

    @property
    def position(self) -> int:
        """How much of the budget is spent, in the budget's unit."""
        return self.step if self.budget.unit == "step" else self.episode

    @property
    def agents(self) -> list[Agent]:
        return [self.agent]

    def slow_parts(self) -> list[str]:
        """What a compiled loop has had to leave to Python, each with the way to speed."""
        return []

    def reached(self, stop: Stop) -> bool:
        return self.step >= stop.step or self.episode >= stop.episode

    @abstractmethod
    def run(self, stops: Iterable[Stop]) -> None:
        """Train up to each stop in turn. A generator of stops can evaluate and record between them."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "episode": self.episode,
            "episodes": self.episodes.since(),
            "agent": self.agent.state_dict(exact=True),
        }

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.episode = state["step"], state["episode"]
        self.episodes = EpisodeLog()
        self.episodes.extend(*state["episodes"].values())
        self.agent.load_state_dict(state["agent"])

    def hand_over_statistics(self) -> None:
        """Before the agent is evaluated or saved."""
        if any(statistics := tuple(statistics_of(env.env) for env in self.envs)):
            self.agent.observation_statistics = statistics
        if not all(map(time_limit, (env.env for env in self.envs))):
            episodes, longest = self.episodes.since(), np.zeros(len(self.envs), np.int32)
            longest[:] = self.agent._longest_episodes or 0
            np.maximum.at(longest, episodes["task"], episodes["length"])
            self.agent._longest_episodes = tuple(longest.tolist())

    @property
    def never_updated(self) -> bool:
        return self._first_weights is not None and self._first_weights == self.agent.weights_before_any_update()

    @property
    def met_masks(self) -> bool:
        return any(env.offers_masks for env in self.envs)

    def notes(self) -> list[str]:
        """What the user must know about how the agent was trained."""
        from rlsandbox.training.unused import mask_caveat  # a rehearsal runs in a loop

        agent = self.agent
        notes = [*self.first_notes, *(getattr(encoder, "note", "") for encoder in agent.encoders)]
        if any(env.has_masks for env in self.envs) or (self.met_masks and agent.action_masks):
            notes.append(mask_caveat(agent, self.envs))
        for env in self.envs if agent.action_masks is not False else ():
            notes += doubts_about_masks(env.env, has_given_any=env.has_masks)
        if agent.action_masks and not self.met_masks:
            notes.append("action_masks=True did nothing, as the env gave no mask.")
        if self.never_updated:
            notes.append(
                f"the budget of {self.budget} ended before the first update, so it has learned nothing. "
                "Raise the budget, or lower learning_starts or n_steps."
            )
        return list(filter(None, notes))

    def shortfall(self) -> str:
        """What to say when an episode budget ran into its cap on steps."""
        return (
            f"{self.agent.name} finished only {self.episode:,} of {self.budget} within the cap of "
            f"{self.budget.max_steps:,} steps. Give the env a time limit (max_episode_steps), or budget by steps."
        )

"""The loop on real Gymnasium envs. It defines what is right; the compiled loops are held to it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.core.errors import saying_when
from rlsandbox.envs.driver import Driver, Step
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.loop import Loop


@dataclass(slots=True)
class TaskInProgress:
    index: int
    env: Driver
    encode: Callable[[Any], Any]
    first_action: int
    n_actions: int
    state: Any = None
    episode_length: int = 0


class PythonLoop(Loop):
    """One step of the loop is one step in each task."""

    def __init__(self, agent: Agent, envs: Sequence[Driver], budget: Budget) -> None:
        super().__init__(agent, budget)
        self.envs = list(envs)
        self.tasks = []
        for index, env in enumerate(envs):
            actions: Any = env.env.action_space
            task = TaskInProgress(index, env, agent.encoders[index], int(actions.start), int(actions.n))
            agent.task = index
            with saying_when(lambda: " at the first reset"):
                observation = env.start()
                if not env.has_masks:
                    agent.forget_masks()
                self._begin_episode(task, observation)
            self.tasks.append(task)

    def run(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            with saying_when(lambda: f" at step {self.step + 1:,}"):
                self._run_to(stop)

    def _run_to(self, stop: Stop) -> None:
        # Writing to the agent's dict leaves its schedules in place, where an assignment would replace them.
        attributes, schedules = vars(self.agent), self.agent.follow_schedules()
        while self.step < stop.step and self.episode < stop.episode:
            for task in self.tasks:
                attributes["task"] = task.index
                self._take_step(task)
            self.step += 1
            attributes["progress"] = progress = self.position / self.budget.total
            for name, schedule in schedules.items():
                attributes[name] = schedule(progress)

    def _take_step(self, task: TaskInProgress) -> None:
        agent = self.agent
        action = agent.act(task.state)
        if type(action) is not int or not 0 <= action < task.n_actions:
            action = self._checked(action, task)
        if (mask := task.env.latest.mask) is not None and not mask[action]:
            raise agent.illegal_action("choose", action)
        self.learn_from(task, action, task.env.step(action + task.first_action))

    def learn_from(self, task: TaskInProgress, action: int, step: Step) -> None:
        observation, reward, terminated, truncated = step
        next_state = task.encode(observation)
        self._pass_on_mask(task, next_state, terminated)
        self.agent.learn(task.state, action, reward, next_state, terminated, truncated)
        task.state = next_state
        task.episode_length += 1
        if terminated or truncated:
            self.end_episode(task)

    def end_episode(self, task: TaskInProgress) -> None:
        observation, score = task.env.reset()
        if score is not None:
            self.episodes.add(task.index, self.step + 1, score, task.episode_length)
            self.episode += 1
            task.episode_length = 0
        self._begin_episode(task, observation)

    def _begin_episode(self, task: TaskInProgress, observation: Any) -> None:
        task.state = task.encode(observation)
        self._pass_on_mask(task, task.state, False)
        self.agent.enter_episode()

    def _pass_on_mask(self, task: TaskInProgress, state: Any, terminated: bool) -> None:
        if task.env.has_masks:
            mask = task.env.latest.mask
            self.agent.remember_mask(state, np.ones(task.n_actions, bool) if mask is None else mask, terminated)

    def _checked(self, action: Any, task: TaskInProgress) -> int:
        if hasattr(action, "__index__") and 0 <= action < task.n_actions:
            return operator.index(action)
        code = self.agent.choose.__code__
        raise ValueError(
            f"{self.agent.name}.choose ({code.co_filename}, line {code.co_firstlineno}) returned {action!r}. "
            f"It must return an integer from 0 to {task.n_actions - 1}."
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"tasks": self.task_states()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.load_task_states(state["tasks"])

    def task_states(self) -> list[dict[str, Any]]:
        return [
            {"env": task.env.state_dict(), "state": task.state, "length": task.episode_length} for task in self.tasks
        ]

    def load_task_states(self, states: list[dict[str, Any]]) -> None:
        for task, saved in zip(self.tasks, states, strict=True):
            task.env.load_state_dict(saved["env"])
            task.state, task.episode_length = saved["state"], saved["length"]

"""The loop on real Gymnasium envs. It defines what is right; the compiled loops are held to it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.periodic import interval_of, periodic_methods
from rlsandbox.core.errors import saying_when
from rlsandbox.core.limits import LARGEST
from rlsandbox.envs.driver import Driver, Step
from rlsandbox.training.budget import Budget, Stop, earliest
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
        self.tasks, self._periodic = [], periodic_methods(type(agent))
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
                while not self.reached(stop):
                    first_step = self.step
                    self._run_to(earliest(stop, self.call_periodic_methods()))
                    if self._periodic:
                        vars(self.agent)["_steps_taken"] = self._steps_taken() + self.step - first_step

    def call_periodic_methods(self) -> Stop:
        """Those that are due before the next step. Returns when the next will be."""
        taken, waits = self._steps_taken(), [LARGEST]
        for name, declared in self._periodic.items():
            if taken and (interval := interval_of(self.agent, declared)) and taken % interval == 0:
                getattr(self.agent, name)()
                self.agent.adopt_changes()
        for declared in self._periodic.values():  # a method may have changed any of them
            waits += [interval - taken % interval] if (interval := interval_of(self.agent, declared)) else []
        return Stop(self.step + min(waits))

    def _steps_taken(self) -> int:
        """In this run and in earlier ones. Only an agent with periodic methods counts them."""
        return int(vars(self.agent).get("_steps_taken", 0))

    def _run_to(self, stop: Stop) -> None:
        self.agent.follow_schedules()
        while self.step < stop.step and self.episode < stop.episode:
            self.finish_step(self.tasks)

    def finish_step(self, tasks: Sequence[TaskInProgress]) -> None:
        """`tasks` are those that have yet to take it."""
        # Writing to the agent's dict leaves its schedules in place, where an assignment would replace them.
        attributes = vars(self.agent)
        for task in tasks:
            attributes["task"] = task.index
            self._take_step(task)
        self.step += 1
        attributes["progress"] = progress = self.position / self.budget.total
        for name, schedule in attributes["_schedules"].items():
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
            self.go_on_after_reset(task, *task.env.reset())

    def go_on_after_reset(self, task: TaskInProgress, observation: Any, score: float | None) -> None:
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
        raise ValueError(
            f"{self.agent.name}.choose returned {action!r}. It must return an integer from 0 to {task.n_actions - 1}."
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

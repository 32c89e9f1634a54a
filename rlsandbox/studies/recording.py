"""Drives a training loop for a run: evaluates on a grid, logs, checkpoints and resumes."""

import contextlib
import copy
import inspect
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent, AgentT
from rlsandbox.agents.hooks import overrides
from rlsandbox.agents.storage import plain_settings
from rlsandbox.core.errors import NonFiniteError
from rlsandbox.core.fingerprints import digest, own_source_digest
from rlsandbox.core.randomness import GlobalRandomness, repeatable
from rlsandbox.envs.resumable import ReplayMismatchError
from rlsandbox.records.archive import write_archive
from rlsandbox.records.manifest import library_versions
from rlsandbox.records.snapshots import UnsavableError, capture
from rlsandbox.runner.job import Run, RunError
from rlsandbox.training.budget import Stop
from rlsandbox.training.loop import Loop

_LOG_POINTS = 100
_SLICE_SECONDS = 0.2

Evaluate = Callable[[Loop], dict[str, float]]


def private_copy(agent: AgentT) -> AgentT:
    """A copy that later edits do not reach. A list or dict on its class becomes its own, or runs would share it."""
    agent = copy.deepcopy(agent)
    for name in dir(type(agent)):
        value = inspect.getattr_static(agent, name)
        is_shared = name not in vars(agent) and not name.startswith("__") and overrides(type(agent), name)
        if is_shared and isinstance(value, list | dict | set | deque | np.ndarray):
            with contextlib.suppress(UnsavableError):  # a table of functions, say, is no state
                capture(value, name)
                setattr(agent, name, copy.deepcopy(value))
    return agent


def agent_identity(agent: Agent, *own_sources: str) -> dict[str, Any]:
    """All about an agent that decides its results. `own_sources` names the study's files that do too."""
    neural = agent.multi_task or bool(agent.own_engine)
    libraries = ("gymnasium", "numba", "numpy", *("scipy", "torch") * neural, *filter(None, [agent.own_engine]))
    return {
        "agent": agent.name,
        "settings": plain_settings(agent),
        "the agent's code": digest(type(agent)),
        "inputs": {"(the agent's starting state)": digest(agent.starting_state())},
        "rlsandbox's code": own_source_digest(
            "envs", "networks", "agents", "training", "compiled", "core", "studies/recording.py", *own_sources
        ),
        "version of": library_versions(*libraries),
    }


def train_and_record(
    run: Run, start: Callable[[], Loop], evaluate: Evaluate, evaluations: int
) -> tuple[Loop, dict[str, Any]]:
    """Returns the finished loop, and the outputs that every such run has."""
    with repeatable(run.seed) as randomness, contextlib.closing(start()) as loop:
        try:
            if run.saved:
                loop.load_state_dict(run.saved.pop("loop"))
                randomness.load_state_dict(run.saved["global generators"])
        except (ReplayMismatchError, UnsavableError) as error:
            run.start_again(str(error).rstrip("."))
        else:
            loop.run(_Recorder(run, loop, randomness, evaluate, evaluations).stops())
            return loop, _save(run, loop)
    return train_and_record(run, start, evaluate, evaluations)


class _Recorder:
    def __init__(
        self, run: Run, loop: Loop, randomness: GlobalRandomness, evaluate: Evaluate, evaluations: int
    ) -> None:
        self.run, self.loop, self.randomness, self.evaluate = run, loop, randomness, evaluate
        self.evaluate_at = set(loop.budget.grid(evaluations) if evaluations else [loop.budget.total])
        self.seconds: float = run.saved["seconds"] if run.saved else 0.0
        self.slice = 16
        """Steps between pauses. It follows the clock, which is safe because pauses change nothing."""

    def stops(self) -> Iterator[Stop]:
        loop, budget = self.loop, self.loop.budget
        points = _LOG_POINTS if budget.unit == "episode" else min(_LOG_POINTS, max(1, budget.total // 250))
        logged = set(self.run.metrics.positions("step").tolist())
        state = self._state if all(agent.can_resume() for agent in loop.agents) else None
        for position in sorted({*budget.grid(points), *self.evaluate_at} - logged):
            goal = budget.stop_at(position)
            while not loop.reached(goal):
                self.run.pulse(loop.position / budget.total, state)
                started, first_step = time.perf_counter(), loop.step
                yield Stop(min(goal.step, loop.step + self.slice), goal.episode)
                took = time.perf_counter() - started
                self.seconds += took
                self.slice = max(1, min(8 * self.slice, int((loop.step - first_step) * _SLICE_SECONDS / took)))
            if loop.position < position:
                raise RunError(loop.shortfall())
            self._log(position)

    def _log(self, position: int) -> None:
        loop = self.loop
        values: dict[str, float] = {"step": loop.step, "episode": loop.episode, "seconds": self.seconds}
        counted = self.run.metrics.series.get("episode")
        episodes = loop.episodes.in_order(int(counted[-1][1]) if counted else 0)
        if len(episodes["return"]):
            values["train/episode_return"] = episodes["return"].mean()
            values["train/episode_length"] = episodes["length"].mean()
        reports = [agent.diagnostics() | agent.metrics() for agent in loop.agents]
        for name in reports[0]:
            values[f"train/{name}"] = sum(float(report.get(name, math.nan)) for report in reports) / len(reports)
        if position in self.evaluate_at:
            try:
                values |= self.evaluate(loop)
            except NonFiniteError as error:
                raise NonFiniteError(f"{error}, while evaluating at step {loop.step:,}") from error
        self.run.log(position, values)

    def _state(self) -> dict[str, Any]:
        return {
            "loop": self.loop.state_dict(),
            "global generators": self.randomness.state_dict(),
            "seconds": self.seconds,
        }


def _save(run: Run, loop: Loop) -> dict[str, Any]:
    episodes = loop.episodes.in_order()
    write_archive(run.folder.episodes, episodes)
    try:
        for index, agent in enumerate(loop.agents):
            agent.save(run.folder.model(index))
    except UnsavableError as error:
        run.remark(f"The curves are kept, but the agent is not: {error}")
    return {"train_return": float(episodes["return"].mean()) if loop.episode else math.nan}

"""Drives a training loop for a run: evaluates on a grid, logs, checkpoints and resumes."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.state import starting_state
from rlsandbox.agents.storage import plain_settings
from rlsandbox.core.errors import EnginesDisagreeError, as_number, saying_when
from rlsandbox.core.fingerprints import state_digest
from rlsandbox.core.randomness import GlobalRandomness, repeatable
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.resumable import ReplayMismatchError
from rlsandbox.records.archive import write_archive
from rlsandbox.records.checksums import learned_parts
from rlsandbox.records.snapshots import UnsavableError
from rlsandbox.runner.job import Run, RunError
from rlsandbox.training.budget import Stop
from rlsandbox.training.loop import Loop

_LOG_POINTS = 100
_SLICE_SECONDS = 0.2
_MARKS = [40 * 4**power for power in range(31)]
_OPENING_STEPS = 2_560
"""Marks go this far, which is past the first updates of DQN and PPO, or through the first tenth of a long run."""
_EVALUATION_SECONDS = "evaluation seconds"

Evaluate = Callable[[Loop], dict[str, float]]


def agent_identity(agent: Agent) -> dict[str, Any]:
    return {"agent": agent.name, "settings": plain_settings(agent, conceal=False)}


def agent_parts(agent: Agent) -> dict[str, object]:
    """For a job's `made_of`."""
    start = starting_state(agent)
    return {"the agent's code": type(agent), "the agent's settings": agent.settings(), "the agent's first state": start}


def train_and_record(
    run: Run, start: Callable[[str], AbstractContextManager[Loop]], engine: str, evaluate: Evaluate, evaluations: int
) -> tuple[Loop, dict[str, Any]]:
    """`start` makes the loop for an engine. Returns the finished loop, and the outputs that every such run has."""
    while True:
        if run.fallback:
            run.engine = engine = "reference"
            run.remark(f"The run was started again on the reference engine: {run.fallback}.")
        try:
            with repeatable(run.seed) as randomness, start(engine) as loop:
                if _resume(run, loop, randomness):
                    loop.run(_Recorder(run, loop, randomness, evaluate, evaluations).stops())
                    return loop, _finish(run, loop)
        except EnginesDisagreeError as error:
            run.fallback = str(error)
        run.start_again()


def _resume(run: Run, loop: Loop, randomness: GlobalRandomness) -> bool:
    """Go on from the checkpoint, if there is one. False where it cannot be used."""
    try:
        if run.saved:
            loop.load_state_dict(run.saved.pop("loop"))
            randomness.load_state_dict(run.saved["global generators"])
    except (ReplayMismatchError, UnsavableError) as error:
        run.remark(f"The run could not go on from its checkpoint and was started again: {str(error).rstrip('.')}.")
        return False
    return True


@contextlib.contextmanager
def noting_shared_state(run: Run, *code: object) -> Iterator[None]:
    """`code` is the classes and functions that the run uses."""
    before = state_digest(code)
    yield
    if state_digest(code) != before:
        run.remark(
            "Its agent or its env changed a global or a class attribute. A later run in the same process starts from "
            "that, so seeds may depend on one another. Keep such state on self."
        )


class _Recorder:
    def __init__(
        self,
        run: Run,
        loop: Loop,
        randomness: GlobalRandomness,
        evaluate: Evaluate,
        evaluations: int,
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
                next_mark = next(step for step in _MARKS if step > loop.step)
                yield Stop(min(goal.step, loop.step + self.slice, next_mark), goal.episode)
                took = time.perf_counter() - started
                self.seconds += took
                self.slice = max(1, min(8 * self.slice, int((loop.step - first_step) * _SLICE_SECONDS / took)))
                if loop.step == next_mark and (loop.step <= _OPENING_STEPS or loop.position <= budget.total / 10):
                    self._mark(f"at step {loop.step:,}")
            if loop.position < position:
                raise RunError(loop.shortfall())
            self._log(position)
        if loop.step < _OPENING_STEPS:
            self._mark("at the end")

    def _mark(self, place: str) -> None:
        loop = self.loop
        numbers = {
            "the episodes": loop.episodes.in_order(),
            "what the env gave": sum(env.checksum for env in loop.envs),
        }
        for index, agent in enumerate(loop.agents):
            with contextlib.suppress(UnsavableError):
                numbers |= learned_parts(agent.without_replay().state_dict(), index)
        self.run.mark(place, numbers)

    def _log(self, position: int) -> None:
        loop = self.loop
        values: dict[str, float] = {"step": loop.step, "episode": loop.episode, "seconds": self.seconds}
        counted = self.run.metrics.series.get("episode")
        episodes = loop.episodes.in_order(int(counted[-1][1]) if counted else 0)
        if len(episodes["return"]):
            values["train/episode_return"] = episodes["return"].mean()
            values["train/episode_length"] = episodes["length"].mean()
        reports = [agent.diagnostics() | self._metrics(agent) for agent in loop.agents]
        for name in reports[0]:
            numbers = [as_number(report.get(name, math.nan), f"{name!r} from metrics()") for report in reports]
            values[f"train/{name}"] = sum(numbers) / len(reports)
        if position in self.evaluate_at:
            loop.hand_over_statistics()
            if not self.run.may_skip(position, _EVALUATION_SECONDS):
                started = time.perf_counter()
                with saying_when(lambda: f" in the evaluation after {loop.step:,} steps"):
                    values |= self.evaluate(loop)
                values[_EVALUATION_SECONDS] = time.perf_counter() - started
        self.run.log(position, values)

    def _metrics(self, agent: Agent) -> dict[str, float]:
        """What `metrics` draws is drawn again by training, so that the number of log points changes no result."""
        if is_stock(agent, "Agent.metrics"):
            return {}
        generators = [each.bit_generator for each in vars(agent).values() if isinstance(each, np.random.Generator)]
        positions, global_positions, task = (
            [bits.state for bits in generators],
            self.randomness.state_dict(),
            agent.task,
        )
        metrics = agent.metrics()
        for bits, position in zip(generators, positions, strict=True):
            bits.state = position
        self.randomness.load_state_dict(global_positions)
        agent.task = task
        return metrics

    def _state(self) -> dict[str, Any]:
        return {
            "loop": self.loop.state_dict(),
            "global generators": self.randomness.state_dict(),
            "seconds": self.seconds,
        }


def save_agents(run: Run, loop: Loop, step: int | None = None) -> None:
    """`step` is for those that are kept on the way."""
    try:
        for index, agent in enumerate(loop.agents):
            agent.save(run.folder.model(index, step), replay=False)
    except UnsavableError as error:
        run.remark(f"The curves are kept, but the agent is not: {error}")


def _finish(run: Run, loop: Loop) -> dict[str, Any]:
    for part in loop.slow_parts():
        run.remark(f"It ran partly in Python: {part}.")
    episodes = loop.episodes.in_order()
    write_archive(run.folder.episodes, episodes)
    loop.hand_over_statistics()
    for agent in loop.agents:
        agent.stop_training()
    save_agents(run, loop)
    run.notes += loop.notes()
    train_return = float(episodes["return"].mean()) if loop.episode else math.nan
    return {"train_return": train_return, "never_updated": loop.never_updated}

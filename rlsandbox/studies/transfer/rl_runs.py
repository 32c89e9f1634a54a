"""One run of an arm on envs."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.own_code import own_code
from rlsandbox.agents.tabular.textbook import RandomAgent
from rlsandbox.core.randomness import GlobalRandomness, Stream, derive_seed, repeatable
from rlsandbox.core.stock import is_stock
from rlsandbox.core.tensors import as_array
from rlsandbox.core.traced import run_by
from rlsandbox.envs.families import EnvFamily, Task
from rlsandbox.networks.devices import as_tensor
from rlsandbox.networks.pretrained import load_trunk
from rlsandbox.networks.shared_trunk import SharedTrunk
from rlsandbox.runner import Run
from rlsandbox.studies.recording import noting_shared_state, train_and_record
from rlsandbox.studies.transfer.arms import Arm, Source
from rlsandbox.studies.transfer.feature_map import ROWS_SHOWN, TASKS_SHOWN, feature_map
from rlsandbox.studies.transfer.stored import task_tag
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy, working_copy
from rlsandbox.training.evaluation import EvaluationPlan, Evaluator
from rlsandbox.training.loop import Loop
from rlsandbox.training.side_by_side import SideBySide
from rlsandbox.training.starting import started_loop

_COSINE_MEASUREMENTS = 20
_RANDOM_EPISODES = 30


@dataclass(frozen=True)
class EnvArmRun:
    family: EnvFamily
    arm: Arm
    agent: DQN
    budget: Budget
    plan: EvaluationPlan
    engine: str
    source: Source | None

    def __call__(self, run: Run) -> dict[str, Any]:
        tasks = self.family.tasks(self.arm.role, run.seed)[: 1 if self.arm.one_task else None]
        evaluators = [Evaluator(task.env, run.seed, self.plan.cap, index) for index, task in enumerate(tasks)]
        cosines_at = set(
            self.budget.grid(self.plan.evaluations)[:: -max(1, self.plan.evaluations // _COSINE_MEASUREMENTS)]
        )

        policies: dict[Any, _GreedyPolicy] = {}

        def score(loop: Loop, index: int) -> float:
            task, evaluator = tasks[index], evaluators[index]
            agent, head = (loop.agent, index) if self.arm.shared else (loop.agents[index], 0)
            evaluator.follow(loop, index, task.env)
            if task.score:
                if agent not in policies:
                    policies[agent] = _GreedyPolicy(cast(DQN, agent), evaluator)
                return task.score(functools.partial(policies[agent], head))
            low, high = task.score_range
            played = evaluator(agent, head, self.plan.episodes or 10)
            run.notes += played.notes
            return (played.mean - low) / (high - low)

        def evaluate(loop: Loop) -> dict[str, float]:
            with GlobalRandomness(derive_seed(run.seed, Stream.EVALUATION, 1)):
                scores = {task_tag(task.name): score(loop, index) for index, task in enumerate(tasks)}
            values = {"eval/return": float(np.mean(list(scores.values()))), **scores}
            if self.arm.shared and len(tasks) > 1 and loop.step and loop.step in cosines_at:
                values |= _cosines(loop, run.seed, loop.step)
            return values

        start = functools.partial(self._start, run, tasks)
        with noting_shared_state(run, type(self.agent), [task.env.code for task in tasks]):
            loop, outputs = train_and_record(run, start, self.engine, evaluate, self.plan.evaluations)
        run.notes += filter(None, (task.env.seeding.fault for task in tasks))
        if self.arm.shared and isinstance(loop.agent, DQN) and isinstance(loop.agent.network, SharedTrunk):
            loop.agent.trunk().save(run.folder.trunk)
        outputs |= {"cosines": _mean_cosines(run, len(tasks))}
        if self.arm.is_team:
            with repeatable(run.seed):
                outputs["features"] = _features(loop.agent)
        if not (self.arm.baseline or self.arm.one_task or run.group.search):
            at_random = np.mean([self._random_score(task, run.seed, index) for index, task in enumerate(tasks)])
            outputs["floors"] = {"random play": np.full(len(run.metrics.positions("eval/return")), at_random)}
        return outputs

    def _random_score(self, task: Task, seed: int, index: int) -> float:
        player = attached_copy(RandomAgent(action_masks=self.agent.action_masks), [task.env], seed, index)
        if task.score:
            actions: Any = player.spaces[0].actions
            return task.score(
                lambda observations: actions.start + player.rng.integers(actions.n, size=len(observations))
            )
        low, high = task.score_range
        return (Evaluator(task.env, seed, self.plan.cap, index)(player, 0, _RANDOM_EPISODES).mean - low) / (high - low)

    @contextlib.contextmanager
    def _start(self, run: Run, tasks: Sequence[Task], engine: str) -> Iterator[Loop]:
        agent = self.agent
        if self.source:
            agent = agent.with_trunk(load_trunk(self.source.trunk_for(run)), frozen=self.arm.frozen)
        envs = [task.env for task in tasks]
        with contextlib.ExitStack() as stack:
            loops = []
            for index, team in enumerate([envs] if self.arm.shared else [[env] for env in envs]):
                own = attached_copy(agent, team, run.seed, index)
                loops.append(
                    stack.enter_context(started_loop(own, team, self.budget, run.seed, engine, first_task=index))
                )
            yield loops[0] if self.arm.shared else SideBySide(loops, run.seed)


class _GreedyPolicy:
    """From a task's observations to the actions of an agent that is being trained."""

    def __init__(self, agent: DQN, evaluator: Evaluator) -> None:
        self._agent, self._evaluator, self._methods = agent, evaluator, evaluator.methods_of(agent)

    def __call__(self, task: int, observations: np.ndarray) -> np.ndarray:
        agent: Any = self._agent
        if not is_stock(agent, "Agent.predict", "Agent.env_action", "DQN.greedy", "DQN._best_actions"):
            with run_by(self._evaluator.methods_of(player := self._evaluator.player(agent))):
                return np.array([player.predict(observation, task) for observation in observations])
        states = agent.encoders[task].batch(observations)
        if (values := self._values_without_a_copy(task, states)) is None:
            player = cast(DQN, self._evaluator.player(agent))
            player.task = task
            values = player.values(states)
        return np.asarray(values.argmax(axis=1) + agent.spaces[task].actions.start)

    def _values_without_a_copy(self, task: int, states: np.ndarray) -> np.ndarray | None:
        """A network takes longer to copy than to evaluate. A trace shows whether it would change."""
        agent, current_task = self._agent, self._agent.task
        if not (self._methods and is_stock(agent, "DQN.values")):
            return None
        agent.task, training = task, [vars(module) for module in agent.network.modules() if module.training]
        try:
            for module in training:
                module["training"] = False
            return self._methods.try_without_effects(lambda: agent.values(states))  # type: ignore[no-any-return]
        finally:
            agent.task = current_task
            for module in training:
                module["training"] = True


def _features(agent: Any) -> np.ndarray | None:
    """Of states from all over each task's replay."""
    if not hasattr(agent.network, "task_features"):
        return None
    by_task = []
    for task, replay in enumerate(agent.replays[:TASKS_SHOWN]):
        stored = replay.states[: replay.added]
        with torch.no_grad():
            states = as_tensor(stored[:: len(stored) // ROWS_SHOWN + 1], agent.device)
            by_task.append(as_array(agent.network.task_features(states, task)))
    return feature_map(by_task)


def _cosines(loop: Loop, seed: int, step: int) -> dict[str, float]:
    """Measured on a copy, with streams of its own, so that training goes on as if nothing had happened."""
    own_seed = derive_seed(seed, Stream.DIAGNOSTICS, step)
    with GlobalRandomness(own_seed):
        duplicate: Any = working_copy(loop.agent, own_seed, sharing=() if own_code(loop.agent) else ["replays"])
        duplicate.stop_training()
        losses = [duplicate._weighted_loss(duplicate.draw_batch(task)) for task in range(len(duplicate.spaces))]
        matrix = duplicate.learner.gradient_cosines(losses)
    pairs = {f"cosine {i} {j}": float(matrix[i, j]) for i, j in zip(*np.triu_indices(len(matrix), 1), strict=True)}
    return pairs | {"train/gradient_cosine": float(np.mean(list(pairs.values())))}


def _mean_cosines(run: Run, n_tasks: int) -> np.ndarray | None:
    """The pairs were logged as metrics so that checkpoints carried them. Only their means are kept."""
    if "cosine 0 1" not in run.metrics:
        return None
    matrix = np.eye(n_tasks)
    for i, j in zip(*np.triu_indices(n_tasks, 1), strict=True):
        matrix[i, j] = matrix[j, i] = np.mean([value for _, value in run.metrics.series.pop(f"cosine {i} {j}")])
    return matrix

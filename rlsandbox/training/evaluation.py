"""Greedy evaluation: exact where the env's table is known, and sampled elsewhere. It never affects training."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium.wrappers import NormalizeObservation

from rlsandbox.agents.base import Agent
from rlsandbox.agents.tabular import TabularAgent
from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.errors import NonFiniteError, notices, whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.randomness import GlobalRandomness, Stream, derive_env_seed, derive_seed, repeatable
from rlsandbox.core.stock import is_stock
from rlsandbox.envs import exact
from rlsandbox.envs.protocol import first_observation
from rlsandbox.envs.sources import EnvLike, EnvSource, as_source
from rlsandbox.envs.trust import Env, layers
from rlsandbox.records.snapshots import UnsavableError
from rlsandbox.training.copies import require_fit, working_copy

EPISODE_CAP = 1_000
"""Where an env declares no time limit, an evaluation episode is cut off after this many steps."""


class EvaluationPlan(NamedTuple):
    """How a study evaluates its runs."""

    evaluations: int
    episodes: int | None
    cap: int

    @classmethod
    def of(cls, evaluations: int, episodes: int | None, cap: int = EPISODE_CAP) -> "EvaluationPlan":
        count = None if episodes is None else whole_number("eval_episodes", episodes)
        return cls(whole_number("evaluations", evaluations, least=0), count, whole_number("eval_cap", cap))

    def episodes_at(self, *, is_last: bool) -> int:
        return self.episodes or (100 if is_last else 10)


@dataclass(frozen=True)
class Evaluation:
    mean: float
    """The undiscounted return of an episode."""
    capped: float
    """The share of episodes that were cut off at the cap."""
    regret: float | None = None
    """How far `mean` lies below the best that is possible. Known only where the evaluation is exact."""
    returns: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False, compare=False)
    """Of each episode played. Empty where the evaluation is exact."""

    @property
    def exact(self) -> bool:
        return self.regret is not None


def evaluate(
    agent: Agent, env: EnvLike, episodes: int | None = None, *, seed: int = 0, task: int = 0, cap: int = EPISODE_CAP
) -> Evaluation:
    """Play `episodes` greedily. Without that number: the exact expectation where it is known, or else 100."""
    source = as_source(env)
    require_fit(agent, source, task)
    count = 100 if episodes is None else whole_number("episodes", episodes)
    evaluator = Evaluator(source, whole_number("seed", seed, least=0), whole_number("cap", cap), task)
    if engine := accelerator():
        evaluator.speed_up = engine.speed_up
    with repeatable(seed):
        result = evaluator.exactly(agent, task) if episodes is None else None
        if result is None:
            result = evaluator.by_playing(agent, task, count, source.make() if env is source else source.original)
    if result.capped:
        notices.warning("%s: %s of the episodes were capped at %s steps.", source.name, f"{result.capped:.0%}", cap)
    return result


class Evaluator:
    """Evaluates on one env. Every call meets the same episodes, whatever came before it."""

    def __init__(self, source: EnvSource, seed: int, cap: int, stream: int = 0) -> None:
        self.source = source
        self.horizon = source.time_limit or cap
        self._env_seed = derive_env_seed(seed, Stream.EVALUATION, 2 * stream)
        self._agent_seed = derive_seed(seed, Stream.EVALUATION, 2 * stream + 1)
        self.speed_up: Callable[[Agent], None] = lambda _: None
        """Is shown each copy of an agent before it plays."""

    @functools.cached_property
    def optimum(self) -> float | None:
        return exact.optimal_return(self.source.table, self.horizon) if self.source.table else None

    def __call__(self, agent: Agent, task: int, episodes: int, trained_on: Env | None = None) -> Evaluation:
        if result := self.exactly(agent, task):
            return result
        with contextlib.closing(self.source.make()) as env:
            if trained_on is not None:
                _share_normalisation(trained_on, env)
            return self.by_playing(agent, task, episodes, env)

    def exactly(self, agent: Agent, task: int) -> Evaluation | None:
        table = self.source.table
        if table is None or self.optimum is None or (policy := self._policy(agent, task)) is None:
            return None
        mean = exact.policy_return(table, policy, self.horizon)
        capped = 0.0 if table.time_limit else exact.chance_of_outlasting(table, policy, self.horizon)
        return Evaluation(mean, capped, regret=max(0.0, round(self.optimum - mean, 12)))

    def by_playing(self, agent: Agent, task: int, episodes: int, env: Env) -> Evaluation:
        returns, capped = np.zeros(episodes), 0
        for episode, reward, cut_off in self.play(agent, task, episodes, env):
            returns[episode] += reward
            capped += cut_off
        return Evaluation(float(returns.mean()), capped / episodes, returns=returns)

    def play(self, agent: Agent, task: int, episodes: int, env: Env) -> Iterator[tuple[int, float, bool]]:
        """Yields after each reset and each step: the episode, the reward, and whether the cap cut it off."""
        with GlobalRandomness(self._agent_seed):
            player = self.player(agent)
            for episode in range(episodes):
                observation = env.reset()[0] if episode else first_observation(env, self._env_seed)
                if not _looks_up(agent):
                    player.begin_episode()
                yield episode, 0.0, False
                for length in range(1, self.horizon + 1):
                    observation, reward, terminated, truncated, _ = env.step(player.predict(observation, task))
                    if not math.isfinite(reward):
                        raise NonFiniteError(f"the reward is {reward} in an evaluation episode")
                    over = terminated or truncated
                    yield episode, float(reward), length == self.horizon and not over
                    if over:
                        break

    def _policy(self, agent: Agent, task: int) -> np.ndarray | None:
        """Each action's probability in each state, or None for a policy that draws or remembers."""
        assert self.source.table is not None
        n_states, n_actions, _ = self.source.table.probability.shape
        if is_stock(agent, "Agent.predict", "RandomAgent.greedy", "RandomAgent.choose", "Agent.random_index"):
            return np.full((n_states, n_actions), 1 / n_actions)
        if isinstance(agent, TabularAgent) and _looks_up(agent) and is_stock(agent, "TabularAgent.make_encoder"):
            return np.asarray(np.eye(n_actions)[agent.q.argmax(axis=1)])
        with GlobalRandomness(self._agent_seed) as randomness:
            player = self.player(agent)
            player.task = task
            before = _memory(player, randomness)
            actions = [int(player.predict(state, task)) for state in range(n_states)]
            return np.eye(n_actions)[actions] if _memory(player, randomness) == before else None

    def player(self, agent: Agent) -> Agent:
        """A copy to play with, deep enough that a hook that counts or stores leaves the agent as it was."""
        # A look-up needs no copy of what it never reads, such as a replay buffer.
        player = working_copy(agent, self._agent_seed, *(("predict", "stop_training") if _looks_up(agent) else ()))
        player.stop_training()
        self.speed_up(player)
        return player


def _looks_up(agent: Agent) -> bool:
    """Whether the greedy action is a plain look-up of the best value."""
    is_argmax = is_stock(agent, "TabularAgent.greedy") or is_stock(agent, "DQN.greedy")
    return is_argmax and is_stock(agent, "Agent.predict")


def _memory(player: Agent, randomness: GlobalRandomness) -> object:
    """A digest of all that acting could change. Where that cannot be told, a value that equals no other."""
    try:
        return digest(player.without_replay().state_dict(exact=True), randomness.state_dict())
    except UnsavableError:
        return object()


def _share_normalisation(training: Env, evaluation: Env) -> None:
    """An agent must be shown observations scaled as it learned them, not by statistics that start anew."""
    for theirs, ours in zip(layers(training), layers(evaluation), strict=True):
        if isinstance(ours, NormalizeObservation):
            ours.obs_rms, ours.update_running_mean = copy.deepcopy(theirs.obs_rms), False

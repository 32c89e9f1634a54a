"""Greedy evaluation: exact where the env's table is known, and sampled elsewhere. It never affects training."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.core.accelerator import accelerator
from rlsandbox.core.errors import EnginesDisagreeError, InputError, notices, whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.randomness import GlobalRandomness, Stream, derive_env_seed, derive_seed, repeatable
from rlsandbox.core.stock import is_stock
from rlsandbox.core.traced import run_by
from rlsandbox.envs import exact, normalisation
from rlsandbox.envs.carrying import carry_over
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.generators import generators_seeded
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.envs.simulator import Simulator, held_still
from rlsandbox.envs.sources import EnvLike, EnvSource, opened
from rlsandbox.envs.trust import Env, why_no_simulator
from rlsandbox.records.snapshots import UnsavableError
from rlsandbox.training.copies import require_fit, working_copy
from rlsandbox.training.episodes import EvalMetrics, checked_eval_metrics, means
from rlsandbox.training.loop import Loop
from rlsandbox.training.playing import Game, Played

EPISODE_CAP = 1_000
"""The default cap on an evaluation episode's steps, unless training episodes have lasted over half as long."""
MISSES_DRIFT = "its world drifts in training, but is played as it is before any step."
_PREDICT = ("Agent.predict", "Agent.env_action")
_AT_RANDOM = ("RandomAgent.greedy", "RandomAgent.choose", "TDAgent._random_legal_action", "Agent.random_index")


class EvaluationPlan(NamedTuple):
    """How a study evaluates its runs."""

    evaluations: int
    episodes: int | None
    cap: int | None

    @classmethod
    def of(cls, evaluations: int, episodes: int | None, cap: int | None = None) -> "EvaluationPlan":
        count = None if episodes is None else whole_number("eval_episodes", episodes)
        cap = None if cap is None else whole_number("eval_cap", cap)
        return cls(whole_number("evaluations", evaluations, least=0), count, cap)

    def identity(self) -> dict[str, Any]:
        return self._asdict() | {"cap": self.cap or EPISODE_CAP}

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
    metrics: dict[str, float] = field(default_factory=dict)
    """The means of `success`, where the env reports it, and of all that `eval_metrics` gave."""
    notes: list[str] = field(default_factory=list, repr=False, compare=False)
    """What a reader of these numbers must know, such as that a wrapper changed the rewards."""

    @property
    def exact(self) -> bool:
        return self.regret is not None


def evaluate(
    agent: Agent,
    env: EnvLike,
    episodes: int | None = None,
    *,
    seed: int = 0,
    task: int | None = None,
    cap: int | None = None,
    eval_metrics: EvalMetrics | None = None,
    engine: Literal["auto", "reference"] = "auto",
) -> Evaluation:
    """Play `episodes` greedily. Without that number: the exact expectation where it is known, or else 100."""
    count = 100 if episodes is None else whole_number("episodes", episodes, most=LIMITS["eval_episodes"])
    seed = whole_number("seed", seed, least=0)
    cap = None if cap is None else whole_number("cap", cap, most=LIMITS["eval_cap"])
    if engine not in ("auto", "reference"):
        raise InputError(f'an evaluation\'s engine is "auto" or "reference", not {engine!r}.')
    task = agent.checked_task(task)
    with opened(env) as (source, played_on), repeatable(seed):
        require_fit(agent, source, task)
        evaluator = Evaluator(source, seed, cap, task, checked_eval_metrics(eval_metrics))
        evaluator.may_compile = engine == "auto"
        if normalisation.lacks_statistics(played_on, agent.statistics_for(task)):
            notices.warning("%s: this agent has no statistics for NormalizeObservation, so none are used.", source.name)
        play = functools.partial(
            evaluator.__call__ if episodes is None else evaluator.by_playing, agent, task, count, played_on
        )
        try:
            result = play()
        except EnginesDisagreeError:
            evaluator.may_compile = False
            result = play()
        if played_on is not env and not result.exact:
            result.notes.extend(unlike_training(source, played_on))
    for note in result.notes:
        notices.warning("%s: %s", source.name, note)
    if result.capped:
        share = f"{result.capped:.0%}"
        notices.warning("%s: %s of the episodes were capped at %s steps.", source.name, share, evaluator.cap)
    return result


def unlike_training(source: EnvSource, played_on: Env) -> list[str]:
    """A note, where an env that was built only to be played on holds something that training may have had otherwise."""
    if source.is_simulator and source.is_as_shipped:  # it declares what lasts, through `setup` and `drift`
        return []
    if not (lasting := source.lasting_attributes(played_on)):
        return []
    return [
        f"it was built anew, so what outlasts a reset is not as training left it: {', '.join(lasting[:3])}. "
        "To keep that, pass the instance that train used, or run an Experiment."
    ]


class Evaluator:
    """Evaluates on one env. Every call meets the same episodes, whatever came before it."""

    def __init__(
        self,
        source: EnvSource,
        seed: int,
        cap: int | None = None,
        stream: int = 0,
        eval_metrics: EvalMetrics | None = None,
    ) -> None:
        self.source, self._eval_metrics = source, eval_metrics
        self._given_cap, self.cap = cap, cap or EPISODE_CAP
        """Without a given cap, each evaluation sets it for its agent."""
        self._optima: dict[int, float] = {}
        self._env_seed = derive_env_seed(seed, Stream.EVALUATION, 2 * stream)
        self._agent_seed = derive_seed(seed, Stream.EVALUATION, 2 * stream + 1)
        self.watch: Callable[[], None] | None = None
        """Is called after each reset and each step."""
        self.may_compile = self._has_had_a_player = False
        self._world_seed = derive_env_seed(seed, Stream.TRAINING_ENV, stream)
        self._training: tuple[Env, EnvSource] | None = None

    def follow(self, loop: Loop, index: int, source: EnvSource) -> None:
        """Use this loop's engine, and meet the world of its env `index`, which `source` made, as it is by then."""
        self.may_compile = loop.is_compiled
        self._training = None if source.is_known else (loop.envs[index].env, source)

    @property
    def horizon(self) -> int:
        return self.source.time_limit or self.cap

    @property
    def optimum(self) -> float | None:
        if self.source.table and self.horizon not in self._optima:
            self._optima[self.horizon] = exact.optimal_return(self.source.table, self.horizon)
        return self._optima.get(self.horizon)

    def __call__(self, agent: Agent, task: int, episodes: int, env: Env | None = None) -> Evaluation:
        """Where the return is exact, episodes are played only for the user's own measures."""
        self._set_cap(agent, task)
        result = self._exactly(agent, task)
        if result and self._eval_metrics is None:
            return result
        with contextlib.closing(self.source.make()) if env is None else contextlib.nullcontext(env) as played_on:
            played = self.by_playing(agent, task, episodes, played_on)
        return replace(result, metrics=played.metrics) if result else played

    def by_playing(self, agent: Agent, task: int, episodes: int, env: Env) -> Evaluation:
        self._set_cap(agent, task)
        with GlobalRandomness(self._agent_seed):
            notes = self._carry_training_over(env)
        world = agent.world_seeds[task] if agent.world_seeds else self._world_seed
        with (
            _held_still(env, world, notes),
            GlobalRandomness(self._agent_seed),
            normalisation.frozen(env, agent.statistics_for(task)) as seen,
        ):
            played = self._play(agent, task, episodes, seen, notes)
        scores, were_capped, measures = zip(*played, strict=True)
        returns = np.array(scores)
        successes = [each["success"] for each in measures if "success" in each]
        if np.isnan(successes).any():
            notes.append("the success in its info is not always one number, and such episodes are left out of it.")
        elif successes:  # some envs only speak of it when it is so
            measures = tuple({"success": 0.0} | each for each in measures)
        return Evaluation(float(returns.mean()), sum(were_capped) / episodes, None, returns, means(measures), notes)

    def _play(self, agent: Agent, task: int, episodes: int, env: Env, notes: list[str]) -> list[Played]:
        player = self.player(agent)
        player.task, masks = task, self.source.may_give_masks(agent.action_masks)
        needs_python = self._eval_metrics or self.watch or not self.may_compile or why_no_simulator(env)
        compiled = None if needs_python else accelerator()
        kind = functools.partial(StoredEnv, table=self.source.table) if compiled else Driver
        driver = kind(env, self._env_seed, player.latest_by_task[task], masks=masks)
        most_steps = max(self.horizon, self.cap)  # under wrappers, a time limit may hold for each life or trial
        # A look-up's copy shares all that it never reads with the agent, so no other hook may run on it.
        game = Game(player, task, driver, most_steps, not _looks_up(agent), self._eval_metrics, self.watch)
        with driver, run_by(methods := self.methods_of(player)):
            first = driver.start()
            played = compiled.play_compiled(game, methods, first, episodes) if compiled else None
            played = played or [game.play(driver.restart() if index else first) for index in range(episodes)]
        notes += driver.scoring.notes()
        return played

    def _set_cap(self, agent: Agent, task: int) -> None:
        longest = agent._longest_episodes[task] if agent._longest_episodes else 0
        self.cap = self._given_cap or max(EPISODE_CAP, 2 * longest)

    def _carry_training_over(self, env: Env) -> list[str]:
        if self._training is None:
            return []
        trained_on, source = self._training
        return carry_over(trained_on, source.attributes_as_built, env, self.source.attributes_as_built, self._env_seed)

    def _exactly(self, agent: Agent, task: int) -> Evaluation | None:
        table = self.source.table
        if table is None or self.optimum is None or (policy := self._policy(agent, task)) is None:
            return None
        mean = exact.policy_return(table, policy, self.horizon)
        capped = 0.0 if table.time_limit else exact.chance_of_outlasting(table, policy, self.horizon)
        return Evaluation(mean, capped, regret=max(0.0, round(self.optimum - mean, 12)))

    def _policy(self, agent: Agent, task: int) -> np.ndarray | None:
        """Each action's probability in each state, or None for a policy that draws, remembers or reads `info`."""
        assert self.source.table is not None
        n_states, n_actions, _ = self.source.table.probability.shape
        legal = self.source.table.legal if self.source.may_give_masks(agent.action_masks) else None
        if isinstance(agent, TabularAgent) and is_stock(agent, *_PREDICT):
            if is_stock(agent, *_AT_RANDOM) and (legal is not None or not agent._has_masks):
                allowed = np.ones((n_states, n_actions)) if legal is None else legal
                return np.asarray(allowed / allowed.sum(axis=1, keepdims=True))
            if is_stock(agent, "TabularAgent.greedy", "TabularAgent.legal_in", "TabularAgent.make_encoder"):
                values = agent.legal_values() if legal is None else np.where(legal, agent.q, -np.inf)
                return np.asarray(np.eye(n_actions)[values.argmax(axis=1)])
        with GlobalRandomness(self._agent_seed) as randomness:
            player = self.player(agent)
            player.task, latest, actions = task, player.latest_by_task[task], []
            before = _memory(player, randomness)
            try:
                with run_by(self.methods_of(player)):
                    for state in range(n_states):
                        latest.mask = None if legal is None else legal[state]
                        actions.append(int(player.predict(state, task)))
            except Exception:
                if not latest.info_was_read:
                    raise
            is_fixed = not latest.info_was_read and _memory(player, randomness) == before
            return np.eye(n_actions)[actions] if is_fixed else None

    def methods_of(self, player: Agent) -> Any:
        """What runs its traced methods compiled, or None where they are to run eagerly."""
        if not (self.may_compile and (compiled := accelerator())):
            return None
        is_known, self._has_had_a_player = self._has_had_a_player, True
        return compiled.methods_of(player, is_known=is_known)

    def player(self, agent: Agent) -> Agent:
        """A copy to play with, deep enough that a hook that counts or stores leaves the agent as it was."""
        # A look-up needs no copy of what it never reads, such as a replay buffer.
        player = working_copy(agent, self._agent_seed, sharing=agent.untouched_by_acting() if _looks_up(agent) else ())
        player.stop_training()
        return player


@contextlib.contextmanager
def _held_still(env: Env, seed: int, notes: list[str]) -> Iterator[None]:
    """A `Simulator` keeps the world that it has, or else gets the one that `seed` begins."""
    if not isinstance(core := env.unwrapped, Simulator):
        yield
        return
    with held_still(core):
        if not core._is_set_up:
            with generators_seeded(env, seed):
                core.reset(seed=seed)
            notes += [] if is_stock(core, "Simulator.drift") else [MISSES_DRIFT]
        yield


def _looks_up(agent: Agent) -> bool:
    """Whether the greedy action is a plain look-up of the best value."""
    is_argmax = is_stock(agent, "TabularAgent.greedy") or is_stock(agent, "DQN.greedy")
    return is_argmax and is_stock(agent, *_PREDICT)


def _memory(player: Agent, randomness: GlobalRandomness) -> object:
    """A digest of all that acting could change. Where that cannot be told, a value that equals no other."""
    try:
        return digest(player.without_replay().state_dict(exact=True), randomness.state_dict())
    except UnsavableError:
        return object()

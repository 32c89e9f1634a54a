"""Envs x agents x seeds."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rlsandbox.agents.names import AgentLike, as_agent, default_label
from rlsandbox.core.errors import InputError, require_at_most, suggestion
from rlsandbox.core.limits import LIMITS
from rlsandbox.envs.sources import EnvLike, EnvSource, as_source
from rlsandbox.runner import Launch, seed_list
from rlsandbox.studies.experiment.grids import Variant
from rlsandbox.studies.experiment.jobs import Keep, Setup, agent_job
from rlsandbox.studies.experiment.results import Results
from rlsandbox.studies.experiment.stored import AgentDetails, GridPlace
from rlsandbox.studies.labels import labelled
from rlsandbox.studies.study import Study
from rlsandbox.training.budget import Budget
from rlsandbox.training.engines import Engine
from rlsandbox.training.episodes import EvalMetrics
from rlsandbox.training.evaluation import EvaluationPlan


class Experiment(Study[Results]):
    """Trains every agent on every env with every seed, and evaluates all on one grid.

    The budget is `steps` or `episodes`, and `seeds` a count or a list. The greedy policy is evaluated at the
    start and `evaluations` more times: exactly where the env's table is known, and elsewhere over
    `eval_episodes` (by default 10, and 100 the last time), each cut off at `eval_cap` steps if the env has
    no time limit (by default 1,000, or twice the longest training episode).
    `eval_env` is evaluated on in place of the training env: one for all, or one for each label.
    `eval_metrics` takes an evaluation `Episode` and returns a dict of numbers. `keep="all"` saves the agent at
    each evaluation, and not only at the last.
    """

    results_class = Results

    def __init__(
        self,
        envs: EnvLike | Sequence[EnvLike] | Mapping[str, EnvLike],
        agents: AgentLike | Sequence[AgentLike] | Mapping[str, AgentLike | Variant],
        *,
        steps: float | None = None,
        episodes: float | None = None,
        seeds: int | Iterable[int] = 5,
        engine: Engine = "auto",
        evaluations: int = 20,
        eval_episodes: int | None = None,
        eval_cap: int | None = None,
        eval_env: EnvLike | Mapping[str, EnvLike] | None = None,
        eval_metrics: EvalMetrics | None = None,
        keep: Keep = "last",
    ) -> None:
        Budget.of(steps, episodes)
        plan, chosen_seeds = EvaluationPlan.of(evaluations, eval_episodes, eval_cap), seed_list(seeds)
        sources = labelled(envs, "env", as_source, lambda _, source: source.name)
        eval_sources = _eval_sources(eval_env, list(sources))
        setups = {
            env: Setup(
                source, Budget.of(steps, episodes, source.time_limit), plan, eval_sources.get(env), eval_metrics, keep
            )
            for env, source in sources.items()
        }
        variants = labelled(agents, "agent", _as_variant, lambda given, _: default_label(given))
        require_at_most("envs x agents x seeds", len(sources) * len(variants) * len(chosen_seeds), LIMITS["runs"])
        self.name = next(iter(sources)) if len(sources) == 1 else "experiment"
        self._agents = {label: variant.agent for label, variant in variants.items()}
        self._jobs = [
            agent_job(
                (env, label),
                agent,
                setup,
                engine,
                chosen_seeds,
                AgentDetails(grid=GridPlace(base=base, point=point) if point else None),
            )
            for env, setup in setups.items()
            for label, (agent, base, point) in variants.items()
        ]

    def execute(self, launch: Launch) -> None:
        launch.execute(self._jobs)

    def read(self, folder: Path) -> Results:
        results = Results(folder)
        results.prototypes = self._agents
        return results


def _eval_sources(given: EnvLike | Mapping[str, EnvLike] | None, labels: list[str]) -> dict[str, EnvSource]:
    if isinstance(given, list | tuple):
        raise InputError(f"eval_env is one env, or a dict with one for each of the labels {labels}, not a list.")
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(labels, as_source(given))
    for label in map(str, given):
        if label not in labels:
            raise InputError(f"eval_env names {label!r}, which is no env here. {suggestion(label, labels)}")
    return {str(label): as_source(env) for label, env in given.items()}


def _as_variant(agent: AgentLike | Variant) -> Variant:
    return agent if isinstance(agent, Variant) else Variant(as_agent(agent), "", {})

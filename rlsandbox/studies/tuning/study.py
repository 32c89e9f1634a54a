"""Searching an agent's settings with Optuna.

Optuna keeps no file. Its sampler is seeded and a finished trial is read back, not run again, so repeating
the search retraces it exactly and goes on from where it stopped.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rlsandbox.agents.base import Agent
from rlsandbox.agents.names import AgentLike, as_agent
from rlsandbox.agents.schedules import Schedule
from rlsandbox.agents.settings import settings_of
from rlsandbox.agents.storage import plain_settings
from rlsandbox.core.errors import InputError, import_extra, notices, require_at_most, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.plain import as_plain, concealed
from rlsandbox.envs.sources import EnvLike, as_source
from rlsandbox.records.manifest import Details
from rlsandbox.reports.learning_results import TrainingOutputs, last
from rlsandbox.reports.statistics import is_tie
from rlsandbox.runner import Job, Launch, seed_list
from rlsandbox.runner.ledger import Ledger
from rlsandbox.studies.experiment.jobs import Setup, agent_job
from rlsandbox.studies.study import Study, unreported_seeds
from rlsandbox.studies.tuning.results import DEFAULTS, TUNED, TuningResults
from rlsandbox.studies.tuning.stored import SearchDetails, WinnerDetails
from rlsandbox.training.budget import Budget
from rlsandbox.training.engines import Engine
from rlsandbox.training.episodes import EvalMetrics
from rlsandbox.training.evaluation import EvaluationPlan

_RUN_OPTIONS = ("workers", "scheduler", "overwrite", "accept_changes", "progress", "report")


class Tuning(Study[TuningResults]):
    """`space` gives each setting a list of choices, `(low, high)` or `(low, high, "log")`.

    A trial scores the mean last evaluation over `trial_seeds`, and the area under the curve breaks ties.
    The winner and the defaults then run on `seeds`, which no trial used.
    """

    results_class = TuningResults

    def __init__(
        self,
        agent: AgentLike,
        env: EnvLike,
        space: Mapping[str, Any],
        *,
        steps: float | None = None,
        episodes: float | None = None,
        trials: int = 30,
        trial_seeds: int = 3,
        seeds: int | Iterable[int] = 10,
        engine: Engine = "auto",
        eval_episodes: int | None = None,
        eval_env: EnvLike | None = None,
        eval_metrics: EvalMetrics | None = None,
    ) -> None:
        if not space:
            raise InputError(
                "the search space is empty. Name a setting and its range: --search learning_rate=0.01:1:log, "
                'or space={"learning_rate": (0.01, 1, "log")}.'
            )
        self._optuna = import_extra("optuna", "optuna", "Tuning")
        self._agent, self._source, self._engine = as_agent(agent), as_source(env), engine
        if self._agent.spaces:
            raise InputError("a search starts from an untrained agent. Pass agent.replace().")
        budget, plan = Budget.of(steps, episodes, self._source.time_limit), EvaluationPlan.of(20, eval_episodes)
        self._setup = Setup(self._source, budget, plan, None if eval_env is None else as_source(eval_env), eval_metrics)
        self._trials = whole_number("trials", trials)
        self._seeds = seed_list(seeds)
        self._trial_seeds = unreported_seeds(whole_number("trial_seeds", trial_seeds), self._seeds)
        require_at_most("trials x trial_seeds", self._trials * len(self._trial_seeds), LIMITS["runs"])
        self._space = dict(space)
        self._distributions = {name: self._distribution(name, choices) for name, choices in space.items()}
        self._defaults = self._job(DEFAULTS, self._agent, self._seeds)
        self.name = f"tune-{self._source.name}"

    def execute(self, launch: Launch) -> None:
        optuna = self._optuna
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        search = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
        self._take_over(launch.ledger)
        ranked = []
        for number in range(1, self._trials + 1):
            trial = search.ask(self._distributions)
            chosen = {
                name: self._space[name][value] if isinstance(self._space[name], list) else value
                for name, value in trial.params.items()
            }
            agent = self._agent.replace(**chosen)
            job = self._job(f"trial-{number:03}", agent, self._trial_seeds, search=True)
            (runs,) = launch.execute([job], title=f"trial {number} of {self._trials}").values()
            if all(run.status == "finished" and not TrainingOutputs.of(run).never_updated for run in runs):
                score = sum(last(run, "eval/return") for run in runs) / len(runs)
                ranked.append((score, sum(run.metrics.values("eval/return").mean() for run in runs), -number, agent))
                search.tell(trial, score)
            else:
                search.tell(trial, state=optuna.trial.TrialState.FAIL)
        finalists = [self._defaults]
        if ranked:
            best = max(score for score, *_ in ranked)
            leaders = [entry for entry in ranked if is_tie(entry[0], best)]
            *_, minus_number, self._winner = max(leaders, key=lambda entry: entry[1:3])
            winner = self._job(TUNED, self._winner, self._seeds, WinnerDetails(trial=-minus_number, among=self._trials))
            winner.group.starts_from = self._defaults.group.label  # when they are replaced, the search starts anew
            finalists.append(winner)
            stored = launch.ledger.manifest.find(self._source.name, TUNED)
            if stored and WinnerDetails.of(stored).trial != -minus_number:  # a longer search has found another
                launch.ledger.make_way([stored.label])
        else:
            notices.error("Every trial failed or ended before its first update, so there is no winner.")
            launch.succeeded = False
        launch.execute(finalists, title="fresh seeds")

    def read(self, folder: Path) -> TuningResults:
        results = TuningResults(folder)
        results.prototypes = {DEFAULTS: self._agent, TUNED: getattr(self, "_winner", self._agent)}
        return results

    def _take_over(self, ledger: Ledger) -> None:
        """A stored search goes on only if this one is the same or longer. Any other might name another winner."""
        space = {name: as_plain(_spelled(choices)) for name, choices in self._space.items()}
        wanted = SearchDetails(searched=list(space), space=concealed(space), trials=self._trials)
        trials = [group for group in ledger.manifest.groups if group.search and group.problem == self._source.name]
        winner = ledger.manifest.find(self._source.name, TUNED)
        if trials and (found := SearchDetails.of(ledger.manifest).differences_from(wanted)):
            why = f"holds a search over another space: {'; '.join(found)}"
            ledger.make_way([group.label for group in (*trials, winner) if group], unless_asked=why)
        elif trials and winner:
            count, seeds = WinnerDetails.of(winner).among or len(trials), len(trials[0].seeds)
            if count > self._trials or seeds > len(self._trial_seeds):
                why = f"holds the winner of a longer search: {count} trials of {seeds} seeds"
                ledger.make_way([winner.label], unless_asked=why)
        ledger.manifest.details = wanted.model_dump()
        ledger.enter([self._defaults])

    def _job(
        self, label: str, agent: Agent, seeds: list[int], details: Details | None = None, *, search: bool = False
    ) -> Job:
        labels = self._source.name, label
        return agent_job(labels, agent, self._setup, self._engine, seeds, details or Details(), search=search)

    def _distribution(self, name: str, choices: Any) -> Any:
        """Also tries every choice and both ends on the agent, so that a bad one is refused before any run."""
        distributions = self._optuna.distributions
        if isinstance(choices, list) and choices:
            for choice in choices:
                self._agent.replace(**{name: choice})
            return distributions.CategoricalDistribution(range(len(choices)))  # a choice may be any object
        is_range = isinstance(choices, tuple) and len(choices) > 1 and choices[2:] in ((), ("log",))
        if not is_range or not all(isinstance(end, int | float) for end in choices[:2]) or choices[0] >= choices[1]:
            raise InputError(f'{name}: give a list of choices, (low, high) or (low, high, "log"), not {choices!r}.')
        ends, log = (
            [plain_settings(self._agent.replace(**{name: end}))[name] for end in choices[:2]],
            len(choices) == 3,
        )
        if log and ends[0] <= 0:
            raise InputError(f"{name}: a log range must start above 0, not at {ends[0]}.")
        setting = settings_of(type(self._agent)).get(name)
        whole = all(isinstance(end, int) for end in ends) and not (setting and setting.is_float)
        return (distributions.IntDistribution if whole else distributions.FloatDistribution)(*ends, log=log)


def _spelled(choices: Any) -> Any:
    if isinstance(choices, tuple):
        return ":".join(map(str, choices))
    return [str(choice) if isinstance(choice, Schedule) else choice for choice in choices]


def tune(
    agent: AgentLike, env: EnvLike, space: Mapping[str, Any], *, out: str | Path | None = None, **options: Any
) -> TuningResults:
    """`Tuning(agent, env, space, ...).run(out, ...)`, with the options of both."""
    run_options = {name: options.pop(name) for name in _RUN_OPTIONS if name in options}
    return Tuning(agent, env, space, **options).run(out, **run_options)

"""Does sharing a trunk help? Runs the matched baselines and controls that make the answer fair."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlsandbox.core.errors import InputError, limited_list, notices, require_at_most, suggestion, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.envs.families import CartPoles, EnvFamily, Family, Role
from rlsandbox.envs.own_family import OwnFamily, ScoreRange
from rlsandbox.envs.rooms import Rooms
from rlsandbox.envs.sources import EnvLike, EnvSource, as_source
from rlsandbox.records.manifest import Conditions, Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports.learning_results import by_seed
from rlsandbox.runner import Job, Launch, seed_list
from rlsandbox.studies.labels import labelled
from rlsandbox.studies.study import Study, unreported_seeds
from rlsandbox.studies.transfer.arms import ARMS, Arm, Protocol, Source, choose_arms
from rlsandbox.studies.transfer.data_families import DataFamily, Digits, Teacher
from rlsandbox.studies.transfer.measures import area, samples_to_threshold
from rlsandbox.studies.transfer.results import TransferResults, task_tag
from rlsandbox.studies.transfer.stored import ArmDetails
from rlsandbox.training.engines import Engine
from rlsandbox.training.evaluation import EPISODE_CAP, EvaluationPlan

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Rooms, CartPoles, Teacher, Digits)}

Envs = Sequence[EnvLike] | Mapping[str, EnvLike]
Rates = Literal["search"] | float | Sequence[float] | Mapping[str, float] | None


def built_in_family(name: str, /, **arguments: Any) -> Family:
    if name not in FAMILIES:
        raise InputError(f"no task family {name!r}. {suggestion(name, FAMILIES)}")
    known = inspect.signature(FAMILIES[name]).parameters
    for argument in arguments.keys() - known.keys():
        raise InputError(
            f"{name} has no argument {argument!r}. {suggestion(argument, known) if known else 'It takes none.'}"
        )
    return FAMILIES[name](**arguments)


class TransferStudy(Study[TransferResults]):
    """`tasks` is a family, the name of a built-in one, or your own envs, as a list or a dict of labels.

    With your own envs, `held_out` and `unrelated` add the arms that need them, `steps` counts for each task,
    and `score_range` or `threshold` says what counts as learned where no optimum is known. `agent` is a DQN,
    or a MultiTaskNetwork for a supervised family, and `settings` change it.

    Each arm gets its own learning rate: the family's, or the best on `search_seeds` seeds that are not
    reported. `rates` is "search", a list of candidates, a rate for each arm, or one for all.
    """

    results_class = TransferResults

    def __init__(
        self,
        tasks: str | Family | Envs,
        held_out: Envs = (),
        *,
        unrelated: Envs = (),
        agent: Any = None,
        settings: Mapping[str, Any] | None = None,
        steps: float | None = None,
        seeds: int | Iterable[int] = 10,
        arms: Iterable[str] | None = None,
        threshold: float | None = None,
        score_range: ScoreRange = None,
        rates: Rates = None,
        search_seeds: int = 3,
        evaluations: int | None = None,
        eval_episodes: int | None = None,
        engine: Engine = "auto",
    ) -> None:
        if threshold is not None and not (isinstance(threshold, int | float) and math.isfinite(threshold)):
            raise InputError(f"threshold must be a number, not {threshold!r}.")
        family = _family(tasks, held_out, unrelated, threshold, score_range)
        self.name, self._threshold = family.name, family.threshold if threshold is None else threshold
        self._arms, self._seeds = choose_arms(family, arms), seed_list(seeds)
        self._search_seeds = unreported_seeds(whole_number("search_seeds", search_seeds), self._seeds)
        self._protocol = _protocol(family, agent, dict(settings or {}), steps, evaluations, eval_episodes, engine)
        self._prototype, self._bounds = agent, family.score_bounds
        self._plan_rates(family, rates)
        for arm in self._arms:  # refuses what cannot be run
            self._protocol.identity(arm, self._rates.get(arm.name, self._candidates[0]))

    def execute(self, launch: Launch) -> None:
        if not self._rates:  # what a search cannot change is refused before it starts
            stored = [group for arm in self._arms if (group := launch.ledger.manifest.find(self.name, arm.name))]
            launch.ledger.check(list(self._jobs({g.learner: ArmDetails.of(g).rate for g in stored}).values()))
        for group in launch.ledger.manifest.groups:  # arms that this launch leaves out are judged as the others are
            if group.problem == self.name:
                group.details["threshold"] = self._threshold
        jobs = self._jobs(self._rates or self._search(launch))
        launch.execute(*([jobs[arm.name] for arm in stage] for stage in self._stages()))

    def read(self, folder: Path) -> TransferResults:
        results = TransferResults(folder)
        results.prototypes = dict.fromkeys(ARMS, self._prototype)
        return results

    def _plan_rates(self, family: Family, rates: Rates) -> None:
        own = self._protocol.own_rate
        self._candidates = (
            [float(f"{own * factor:.3g}") for factor in (1 / 3, 1, 3)] if own else list(family.candidate_rates)
        )
        self._rates: dict[str, float] = {}
        self._rate_origin = "the user"
        if isinstance(rates, Mapping | int | float):
            self._rates = dict(rates) if isinstance(rates, Mapping) else dict.fromkeys(ARMS, rates)
        elif rates is None and family.shipped_rates() and self._protocol.is_standard:
            self._rates, self._rate_origin = dict(family.shipped_rates()), "the family's own search"
        else:
            if rates not in (None, "search"):
                self._candidates = limited_list("rates", rates or (), LIMITS["variants"])
            runs = len(self._arms) * len(self._candidates) * len(self._search_seeds)
            require_at_most("arms x rates x search_seeds", runs, LIMITS["runs"])
            self._rate_origin = f"a search of {self._candidates} on {len(self._search_seeds)} other seeds"
        if isinstance(rates, Mapping) and (lacking := [arm.name for arm in self._arms if arm.name not in rates]):
            raise InputError(f"rates has no rate for the arm {lacking[0]!r}.")
        given = [*self._rates.values(), *self._candidates]
        if not self._candidates or not all(isinstance(rate, int | float) and 0 < rate < math.inf for rate in given):
            raise InputError(f'rates must be "search", or learning rates above 0, not {rates!r}.')

    def _jobs(self, rates: Mapping[str, float]) -> dict[str, Job]:
        jobs: dict[str, Job] = {}
        for arm in self._arms:
            if arm.name in rates:
                jobs[arm.name] = self._job(arm, rates[arm.name], jobs.get(arm.source or ""))
        return jobs

    def _stages(self) -> list[list[Arm]]:
        return [[arm for arm in self._arms if bool(arm.source) == later] for later in (False, True)]

    def _search(self, launch: Launch) -> dict[str, float]:
        """A pretrained arm is searched from its source at that source's best rate."""
        best: dict[str, Job] = {}
        for stage in filter(None, self._stages()):
            tried = {
                arm.name: [self._job(arm, rate, best.get(arm.source or ""), search=True) for rate in self._candidates]
                for arm in stage
            }
            records = launch.execute([job for jobs in tried.values() for job in jobs], title="learning rates")
            for name, jobs in tried.items():
                best[name] = min(jobs, key=lambda job: self._cost(records[job.group.label]))
        rates = {name: ArmDetails.of(job.group).rate for name, job in best.items()}
        edges = [name for name, rate in rates.items() if rate in (min(self._candidates), max(self._candidates))]
        if edges and len(self._candidates) > 2:
            notices.warning(
                "The best rate for %s lies at the edge of those tried. Consider wider rates.", ", ".join(edges)
            )
        return rates

    def _cost(self, runs: list[RunRecord]) -> tuple[float, float]:
        """Lower is better, by the measures that the verdict uses: samples to the threshold, and then area."""
        if any(run.status != "finished" for run in runs):
            return math.inf, math.inf
        curves = by_seed(runs, "eval/return")
        positions, values = curves.columns.to_numpy(), curves.to_numpy()
        return np.log(samples_to_threshold(positions, values, self._threshold)).mean(), -area(positions, values).mean()

    def _job(self, arm: Arm, rate: float, source: Job | None, *, search: bool = False) -> Job:
        protocol, tasks = self._protocol, self._protocol.task_names(arm.role)
        origins = {f"the {arm.source} arm": source.group.identity} if source else {}
        details = ArmDetails(
            role=arm.role,
            tasks=tasks[:1] if arm.one_task else tasks,
            baseline=arm.baseline,
            threshold=self._threshold,
            rate=rate,
            rate_origin=self._rate_origin,
            pretraining=protocol.samples * len(protocol.task_names(ARMS[arm.source].role)) if arm.source else 0,
            pretraining_only=arm.one_task,
        )
        group = Group(
            problem=f"{self.name} rate search" if search else self.name,
            learner=f"{arm.name} rate={rate:g}" if search else arm.name,
            identity=protocol.identity(arm, rate),
            files_read=protocol.files_read,
            protocol=Conditions(budget=f"{protocol.samples:,} {protocol.unit}s", inputs={}),
            unit=protocol.unit,
            bounds=dict.fromkeys(["eval/return", *map(task_tag, details.tasks)], self._bounds),
            panel="pretraining" if arm.one_task else f"{arm.role} tasks",
            search=search,
            starts_from=source.group.label if source else None,
            details=details.model_dump(),
            seeds=self._search_seeds if search else self._seeds,
        )
        origin = Source(*source.group.label) if source else None
        return Job(
            group, protocol.work(arm, rate, origin), protocol.made_of | origins, ["the tasks"], weight=len(tasks)
        )


def _family(tasks: Any, held_out: Envs, unrelated: Envs, threshold: float | None, score_range: ScoreRange) -> Family:
    if isinstance(tasks, str | Family):
        if held_out or unrelated or score_range:
            raise InputError(
                "a family brings its own held-out tasks, controls and scores. Or give tasks as a list of envs."
            )
        return built_in_family(tasks) if isinstance(tasks, str) else tasks
    given: dict[Role, Envs] = {"training": tasks, "unrelated": unrelated, "held-out": held_out}
    envs: dict[Role, dict[str, EnvSource]] = {}
    for role, listed in given.items():
        if listed or role == "training":
            taken = [name for sources in envs.values() for name in sources]
            envs[role] = _named(listed, f"{role} task", taken)
    if len(envs["training"]) < 2 and not held_out:
        raise InputError("one task has nothing to share with. Give more tasks, or held_out ones.")
    return OwnFamily(envs, threshold, score_range, EPISODE_CAP)


def _named(envs: Envs, kind: str, taken: list[str]) -> dict[str, EnvSource]:
    """Variants of one env are numbered, as they all bear its name."""

    def name(_: Any, source: EnvSource) -> str:
        taken.append(source.name if source.name not in taken else f"{source.name} #{len(taken) + 1}")
        return taken[-1]

    return labelled(envs, kind, as_source, name)


def _protocol(
    family: Family,
    agent: Any,
    settings: dict[str, Any],
    steps: float | None,
    evaluations: int | None,
    episodes: int | None,
    engine: str,
) -> Protocol:
    if isinstance(family, EnvFamily):
        from rlsandbox.studies.transfer.rl_arms import EnvProtocol

        count = family.evaluations if evaluations is None else whole_number("evaluations", evaluations)
        return EnvProtocol(family, agent, settings, steps, EvaluationPlan.of(count, episodes), engine)
    from rlsandbox.studies.transfer.data_arms import DataProtocol

    assert isinstance(family, DataFamily)
    if (steps, evaluations, episodes, engine) != (None, None, None, "auto"):
        raise InputError(
            f"{family.name} is supervised: it runs at {list(family.sizes)} samples, without steps or episodes."
        )
    return DataProtocol(family, agent, settings)

"""Does sharing help, and which way of it? Runs the matched baselines and controls that make the answer fair."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from rlsandbox.core.errors import InputError, require_at_most, suggestion, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.envs.families import Family
from rlsandbox.envs.own_family import ScoreRange
from rlsandbox.records.manifest import Conditions, Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports.formatting import listed
from rlsandbox.runner import Job, Launch, seed_list
from rlsandbox.studies.study import Study, unreported_seeds
from rlsandbox.studies.transfer.arms import Arm, Source, choose_arms
from rlsandbox.studies.transfer.given_tasks import Envs, as_family, protocol_for, table_family
from rlsandbox.studies.transfer.rate_search import Rate, RatePlan, Rates, search
from rlsandbox.studies.transfer.results import TransferResults
from rlsandbox.studies.transfer.stored import ArmDetails, TransferDetails, task_tag
from rlsandbox.training.engines import Engine


class TransferStudy(Study[TransferResults]):
    """`tasks` is a family, the name of a built-in one, your own envs, or a table with its `target` and `task` columns.

    With your own envs, `held_out` and `unrelated` add the arms that need them, `steps` counts for each task,
    and `score_range` or `threshold` says what counts as learned where no optimum is known. Supervised tasks are
    learned at each of `sizes`. `agent` is a DQN, or a MultiTaskNetwork for those, and `settings` change it.

    `arms` are names or your own `Arm`s, and `contrasts` are further pairs of them to test. Each arm gets its own
    learning rate: the family's, or the best on `search_seeds` seeds that are not reported. `rates` is "search",
    a list of candidates, rates by arm, or one for all.
    """

    results_class = TransferResults

    def __init__(
        self,
        tasks: str | Path | pd.DataFrame | Family | Envs,
        held_out: Any = (),
        *,
        unrelated: Envs = (),
        target: str | None = None,
        task: str | None = None,
        agent: Any = None,
        settings: Mapping[str, Any] | None = None,
        steps: float | None = None,
        held_out_steps: float | None = None,
        sizes: Iterable[int] | None = None,
        held_out_sizes: Iterable[int] | None = None,
        seeds: int | Iterable[int] = 10,
        arms: Iterable[str | Arm] | None = None,
        contrasts: Iterable[tuple[str, str]] = (),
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
        if target is not None or task is not None or isinstance(tasks, Path | pd.DataFrame):
            tasks, held_out = table_family(tasks, target, task, held_out), ()
        family = self._family = as_family(tasks, held_out, unrelated, threshold, score_range)
        self.name, self._threshold = family.name, family.threshold if threshold is None else threshold
        self._seeds = seed_list(seeds)
        self._search_seeds = unreported_seeds(whole_number("search_seeds", search_seeds), self._seeds)
        if not (held_out_steps is None and held_out_sizes is None) and "held-out" not in family.roles:
            raise InputError(f"{family.name} has no held-out tasks, so a budget for them would do nothing.")
        budgets = {"steps": steps, "held_out_steps": held_out_steps, "sizes": sizes, "held_out_sizes": held_out_sizes}
        self._protocol = protocol_for(
            family, agent, dict(settings or {}), evaluations, eval_episodes, engine, **budgets
        )
        chosen, self._left_out = choose_arms(family, arms, self._protocol.why_not)
        self._arms = {arm.name: arm for arm in chosen}
        self._prototypes = {arm.name: agent if arm.agent is None else arm.agent for arm in chosen}
        self._contrasts = [self._checked(pair) for pair in contrasts]
        self._rates = RatePlan(rates, chosen, family, self._protocol)
        trials = sum(map(len, self._rates.candidates.values())) * len(self._search_seeds)
        require_at_most("arms x rates x search_seeds", trials, LIMITS["runs"])
        for arm in chosen:  # refuses what cannot be run
            self._protocol.identity(arm, self._rates.any_for(arm.name))

    def describe(self) -> str:
        """What was read, and what is left out."""
        details = self._details()
        return "\n".join([*details.account, *details.remarks])

    def execute(self, launch: Launch) -> None:
        if self._rates.candidates:  # what a search cannot change is refused before it starts
            stored = [group for group in launch.ledger.manifest.groups if group.problem == self.name]
            earlier = {g.learner: Rate(old.rate, old.rate_origin) for g in stored for old in [ArmDetails.of(g)]}
            launch.ledger.check(list(self._jobs(earlier | self._rates.known).values()))
        for group in launch.ledger.manifest.groups:  # arms that this launch leaves out are judged as the others are
            if group.problem == self.name:
                group.details["threshold"] = self._threshold
        launch.ledger.manifest.details = self._details().model_dump()
        jobs = self._jobs(self._rates.known | self._search(launch))
        launch.execute(*([jobs[name] for name in stage] for stage in self._stages()))

    def read(self, folder: Path) -> TransferResults:
        results = TransferResults(folder)
        results.prototypes = self._prototypes
        return results

    def _details(self) -> TransferDetails:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self._left_out.items():
            by_reason.setdefault(reason, []).append(name)
        skipped = [f"{listed(names)} did not run: {reason}" for reason, names in by_reason.items()]
        remarks = [*self._family.remarks, *self._protocol.remarks, *skipped]
        return TransferDetails(
            account=list(self._family.account), encoders=dict(self._family.encoders), remarks=remarks
        )

    def _checked(self, pair: Any) -> tuple[str, str]:
        if isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]:
            raise InputError(f'a contrast is the names of two arms, as in [("pooled", "shared")], not {pair!r}.')
        for name in [name for name in pair if name not in self._arms]:
            raise InputError(
                f"a contrast names {name!r}, which this study does not run. {suggestion(name, self._arms)}"
            )
        first, second = (self._arms[name] for name in pair)
        have_gains = first.baseline and second.baseline
        if first.one_task or second.one_task or not (first.role == second.role or have_gains):
            raise InputError(f"{first.name!r} and {second.name!r} learn other tasks, and have no gains to compare.")
        return first.name, second.name

    def _stages(self) -> list[list[str]]:
        return [[name for name, arm in self._arms.items() if bool(arm.source) == later] for later in (False, True)]

    def _jobs(self, rates: Mapping[str, Rate]) -> dict[str, Job]:
        jobs: dict[str, Job] = {}
        for name, arm in self._arms.items():
            if name in rates and arm.source in (None, *jobs):
                jobs[name] = self._job(arm, rates[name], jobs.get(arm.source or ""))
        return jobs

    def _search(self, launch: Launch) -> dict[str, Rate]:
        """A pretrained arm is searched from its source at that source's rate."""
        found: dict[str, Rate] = {}

        def trial(name: str, rate: float) -> list[Job]:
            """With that of its source before it."""
            source = self._arms[name].source
            before = trial(source, (self._rates.known | found)[source].value) if source else []
            return [*before, self._job(self._arms[name], Rate(rate, ""), before[0] if source else None, search=True)]

        def run(pending: list[tuple[str, float]]) -> list[list[RunRecord]]:
            trials = [trial(name, rate) for name, rate in pending]
            sources = {job.group.label: job for *before, _ in trials for job in before}
            records = launch.execute(list(sources.values()), [jobs[-1] for jobs in trials], title="learning rates")
            return [records[jobs[-1].group.label] for jobs in trials]

        for stage in self._stages():
            found |= search({name: rates for name, rates in self._rates.candidates.items() if name in stage}, run)
        return found

    def _job(self, arm: Arm, rate: Rate, source: Job | None, *, search: bool = False) -> Job:
        protocol, tasks, earlier = self._protocol, self._protocol.task_names(arm.role), self._arms.get(arm.source or "")
        details = ArmDetails(
            role=arm.role,
            tasks=tasks[:1] if arm.one_task else tasks,
            baseline=arm.baseline,
            rivals=[second for first, second in self._contrasts if first == arm.name],
            shares=arm.is_team,
            threshold=self._threshold,
            log_axis=protocol.has_log_axis(arm.role),
            rate=rate.value,
            rate_origin=rate.origin,
            pretraining=protocol.samples(earlier.role) * len(protocol.task_names(earlier.role)) if earlier else 0,
            pretraining_only=arm.one_task,
        )
        group = Group(
            problem=f"{self.name} rate search" if search else self.name,
            learner=f"{arm.name} rate={rate.value:g}" if search else arm.name,
            identity=protocol.identity(arm, rate.value),
            files_read=protocol.files_read,
            protocol=Conditions(budget=f"{protocol.samples('training'):,} {protocol.unit}s", inputs={}),
            unit=protocol.unit,
            bounds=dict.fromkeys(["eval/return", *map(task_tag, details.tasks)], self._family.score_bounds),
            panel="pretraining" if arm.one_task else f"{arm.role} tasks",
            search=search,
            starts_from=source.group.label if source else None,
            details=details.model_dump(),
            seeds=self._search_seeds if search else self._seeds,
        )
        made_of = protocol.made_of(arm) | {"the tasks": protocol.the_tasks}
        made_of |= {f"the {arm.source} arm": source.group.identity} if source else {}
        work = protocol.work(arm, rate.value, Source(*source.group.label) if source else None)
        return Job(group, work, made_of, ["the tasks"], weight=len(tasks))

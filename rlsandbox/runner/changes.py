"""Old results must never pass for new ones. Runs repeat bit for bit, so a stored job is unchanged if it repeats.

1. Other settings, another budget or another evaluation are a change.
2. The opening of one stored seed is repeated. A mismatch is a change, whatever its cause.
3. Where a fingerprint differs, every stored seed is rerun whole, or after an upgrade just that one. The same bits make
   the edit harmless. An edit that would take long to check counts as a change.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rlsandbox.records.checksums import is_diagnostic
from rlsandbox.records.identity import differences
from rlsandbox.records.manifest import Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.runner.fingerprinting import is_only_an_upgrade
from rlsandbox.runner.job import Attempt, Job
from rlsandbox.runner.repeat import Extent
from rlsandbox.runner.workers import Pending

_OPENING_SECONDS = 0.5
_MANY_JOBS, _OPENING_SHARE = 20, 0.01
"""Among so many jobs, each opening gets at most this share of the time that the job's runs took."""
_MOST_RERUN_SECONDS = 60.0
_FURTHER_REPEATS = 2
"""After a mismatch, to tell a change from a job that never comes out the same."""

Repeater = Callable[[Sequence[Pending]], list[Attempt]]


@dataclass
class Check:
    """A job that is asked for, held against the stored one with its label."""

    job: Job
    stored: Group
    runs: list[RunRecord]
    stated: list[str] = field(init=False)
    suspected: list[str] = field(init=False)
    extent: Extent = field(default_factory=Extent)
    repeat: Attempt = field(default_factory=Attempt)
    """How the `run_to_repeat` came out."""
    run_to_repeat: RunRecord | None = field(init=False)
    unrepeatable: str = ""
    rerun_seconds: float = 0.0
    """Set where the launch's reruns would take too long to try."""
    follows: "Check | None" = None
    """The check of the job that this one starts from."""

    def __post_init__(self) -> None:
        self.stated, self.suspected = differences(self.stored, self.job.group)
        self.run_to_repeat = self._most_telling_run()

    @property
    def finished(self) -> list[int]:
        return [run.seed for run in self.runs if run.status == "finished"]

    @property
    def outdated(self) -> set[int]:
        """The seeds from before an accepted change. They are known to differ, and the verdict says so."""
        return {seed for change in self.stored.changes if change.kind == "accepted" for seed in change.seeds}

    @property
    def is_only_an_upgrade(self) -> bool:
        return is_only_an_upgrade(self.stored, self.job.group)

    @property
    def needs_every_seed(self) -> bool:
        """An edit that looks harmless so far may touch only what other seeds meet."""
        return self.looks_harmless and not self.is_only_an_upgrade

    @property
    def runs_that_must_repeat(self) -> list[RunRecord]:
        outdated = self.outdated
        return [run for run in self.runs if run.status == "finished" and run.seed not in outdated]

    def _most_telling_run(self) -> RunRecord | None:
        """Of the latest code, one that an edit of a file would touch, and else the most eventful."""
        outdated = self.outdated
        edited = {Path(path).name for path, _ in self.stored.files_read.items() - self.job.group.files_read.items()}
        return min(
            (run for run in self.runs if run.status == "finished" or run.opening),
            key=lambda run: (
                run.status != "finished",
                run.seed in outdated,
                edited.isdisjoint(run.read),
                -_variety(run),
            ),
            default=None,
        )

    @property
    def is_worth_keeping(self) -> bool:
        """False after an edit to a job whose runs have all failed. That is a mend, and they simply start again."""
        return self.is_settings_change or any(
            run.status == "finished" or (run.status == "unfinished" and run.opening) for run in self.runs
        )

    @property
    def is_settings_change(self) -> bool:
        return bool(self.stated) or (self.follows is not None and self.follows.is_settings_change)

    @property
    def looks_harmless(self) -> bool:
        """Whether a fingerprint differs, but nothing that was repeated so far does."""
        return bool(self.suspected and self.finished) and not (self.reasons or self.repeat.mismatch)

    @property
    def can_be_accepted(self) -> bool:
        return not (self.is_settings_change or self.repeat.error)

    @property
    def reasons(self) -> list[str]:
        """Why the stored runs are not those that the job would give now. None, where they are."""
        if self.stated:
            return self.stated
        if self.follows and self.follows.reasons:
            return [f"it starts from {self.follows.stored.learner}, which changed"]
        if self.unrepeatable:
            why = f"it never repeats in {self.unrepeatable}, so no rerun can show that to be harmless"
            return [*self.suspected, why] if self.suspected else []
        if self.rerun_seconds:
            minutes = math.ceil(self.rerun_seconds / 60)
            return [
                *self.suspected,
                f"only a rerun of every stored seed, about {minutes} minutes in all, could clear it",
            ]
        seed, mismatch = self.run_to_repeat and self.run_to_repeat.seed, self.repeat.mismatch
        if self.repeat.error:
            return [*self.suspected, f"seed {seed} now fails: {self.repeat.error.rstrip('.')}"]
        if mismatch and all(mismatch.signature != change.signature for change in self.stored.changes):
            return [*self.suspected, f"seed {seed} now differs in {mismatch.name} {mismatch.place}"]
        return []


def repeat_openings(checks: Sequence[Check], repeater: Repeater) -> None:
    waiting = [check for check in checks if not check.reasons and check.run_to_repeat and check.run_to_repeat.opening]
    for check in waiting:
        share = _OPENING_SHARE * sum(run.seconds for run in check.runs) if len(checks) > _MANY_JOBS else math.inf
        seconds = min(share, _OPENING_SECONDS)
        check.extent = Extent(seconds=seconds, max_eval_seconds=seconds / 2)
    while waiting:
        for check, attempt in _repeats(waiting, repeater):
            check.repeat = attempt
        erratic, waiting = _erratic(waiting, repeater), []
        for check, name in erratic:
            if is_diagnostic(name):
                check.extent = check.extent._replace(ignored=check.extent.ignored | {name})
                waiting.append(check)
            else:
                check.unrepeatable = name


def rule_out_long_reruns(checks: Sequence[Check], workers: int) -> None:
    edited = [check for check in checks if check.needs_every_seed]
    times = [run.seconds for check in edited for run in check.runs_that_must_repeat]
    if (seconds := max([sum(times) / workers, *times])) > _MOST_RERUN_SECONDS:
        for check in edited:
            check.rerun_seconds = seconds


def rerun_suspects(checks: Sequence[Check], repeater: Repeater) -> None:
    """A checkpoint is not worth this: it is dropped, as its state might not fit the edited code."""
    _rerun([(check, check.run_to_repeat) for check in checks if check.looks_harmless and check.run_to_repeat], repeater)
    # The first seeds come before the rest, as a real change mostly shows in any seed.
    edited = [check for check in checks if check.needs_every_seed]
    _rerun([(c, run) for c in edited for run in c.runs_that_must_repeat if run is not c.run_to_repeat], repeater)


def _rerun(runs: Sequence[tuple[Check, RunRecord]], repeater: Repeater) -> None:
    whole: dict[str, Any] = {"is_whole": True, "seconds": math.inf, "max_eval_seconds": math.inf}
    for (check, run), attempt in zip(runs, repeater([_pending(*each, **whole) for each in runs]), strict=True):
        if check.looks_harmless:  # or else an earlier seed has already told
            attempt.files_read |= check.repeat.files_read
            check.run_to_repeat, check.repeat = run, attempt


def _erratic(checks: Sequence[Check], repeater: Repeater) -> list[tuple[Check, str]]:
    """Those whose mismatch does not itself repeat, each with the name of what differed."""
    found, doubtful = [], [check for check in checks if check.repeat.mismatch]
    for _ in range(_FURTHER_REPEATS):
        # They leave out the same evaluations, and no clock stops them short of the mismatch.
        attempts, doubtful = _repeats(doubtful, repeater, seconds=math.inf), []
        for check, attempt in attempts:
            if attempt.error:
                check.repeat = attempt
            elif (first := check.repeat.mismatch) and attempt.mismatch != first:
                found.append((check, first.name))
            else:
                doubtful.append(check)
    return found


def _repeats(checks: Sequence[Check], repeater: Repeater, **extent: Any) -> list[tuple[Check, Attempt]]:
    runs = [_pending(check, check.run_to_repeat, **extent) for check in checks if check.run_to_repeat]
    return list(zip(checks, repeater(runs), strict=True))


def _pending(check: Check, run: RunRecord, **extent: Any) -> Pending:
    job = replace(check.job, group=check.job.group.model_copy(update={"folder": check.stored.folder}))
    return Pending(job, run.seed, run.folder, check.extent._replace(**extent))


def _variety(run: RunRecord) -> int:
    """A seed that never found a reward would not show an edit to it."""
    results = [points for tag, points in run.metrics.series.items() if "/" in tag and not is_diagnostic(tag)]
    return sum(len({value for _, value in points}) for points in results)

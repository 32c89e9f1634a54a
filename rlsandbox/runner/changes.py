"""Old results must never pass for new ones. Runs repeat bit for bit, so a stored job is unchanged if it repeats.

1. Other settings, another budget or another evaluation are a change.
2. The opening of one stored seed is repeated. A mismatch is a change, whatever its cause.
3. Where a fingerprint differs, that seed is rerun whole. The same bits make the edit harmless.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rlsandbox.records.checksums import is_diagnostic
from rlsandbox.records.identity import differences
from rlsandbox.records.manifest import Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.runner.job import Attempt, Job
from rlsandbox.runner.repeat import Extent
from rlsandbox.runner.workers import Pending

_OPENING_SECONDS = 0.5
_MANY_JOBS, _OPENING_SHARE = 20, 0.01
"""Among so many jobs, each opening gets at most this share of the time that the job's runs took."""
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
    unrepeatable: str = ""
    follows: "Check | None" = None
    """The check of the job that this one starts from."""

    def __post_init__(self) -> None:
        self.stated, self.suspected = differences(self.stored, self.job.group)

    @property
    def finished(self) -> list[int]:
        return [run.seed for run in self.runs if run.status == "finished"]

    @functools.cached_property
    def run_to_repeat(self) -> RunRecord | None:
        """The run to repeat: of the latest code, one that an edit of a file would touch, and else the most eventful."""
        outdated = {seed for change in self.stored.changes if change.kind == "accepted" for seed in change.seeds}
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


def rerun_suspects(checks: Sequence[Check], repeater: Repeater) -> None:
    """A checkpoint is not worth this: it is dropped, as its state might not fit the edited code."""
    suspects = [check for check in checks if check.looks_harmless]
    for check, attempt in _repeats(suspects, repeater, is_whole=True, seconds=math.inf, max_eval_seconds=math.inf):
        check.repeat = attempt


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
    runs = []
    for check in checks:
        assert check.run_to_repeat
        job = replace(check.job, group=check.job.group.model_copy(update={"folder": check.stored.folder}))
        runs.append(Pending(job, check.run_to_repeat.seed, check.run_to_repeat.folder, check.extent._replace(**extent)))
    return list(zip(checks, repeater(runs), strict=True))


def _variety(run: RunRecord) -> int:
    """A seed that never found a reward would not show an edit to it."""
    results = [points for tag, points in run.metrics.series.items() if "/" in tag and not is_diagnostic(tag)]
    return sum(len({value for _, value in points}) for points in results)

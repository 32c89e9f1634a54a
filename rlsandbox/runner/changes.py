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
    repeat: Attempt = field(default_factory=Attempt)
    """How the `witness` came out."""
    unrepeatable: str = ""
    follows: "Check | None" = None
    """The check of the job that this one starts from."""

    def __post_init__(self) -> None:
        self.stated, self.suspected = differences(self.stored, self.job.group)

    @property
    def finished(self) -> list[int]:
        return [run.seed for run in self.runs if run.status == "finished"]

    @functools.cached_property
    def witness(self) -> RunRecord | None:
        """The run to repeat: of the latest code, one that an edit of a file would touch, and else the quickest."""
        outdated = {seed for change in self.stored.changes if change.kind == "accepted" for seed in change.seeds}
        edited = {Path(path).name for path, _ in self.stored.files_read.items() - self.job.group.files_read.items()}
        return min(
            (run for run in self.runs if run.status == "finished" or run.opening),
            key=lambda run: (run.status != "finished", run.seed in outdated, edited.isdisjoint(run.read), run.seconds),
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
        return bool(self.suspected and self.finished) and not (self.reasons or self.repeat.difference)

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
            return (
                [*self.suspected, "it does not repeat itself, so only its code can be compared"]
                if self.suspected
                else []
            )
        seed = self.witness.seed if self.witness else None
        if self.repeat.error:
            return [*self.suspected, f"seed {seed} now fails: {self.repeat.error.rstrip('.')}"]
        if self.repeat.difference and all(self.repeat.signature != each.signature for each in self.stored.changes):
            return [*self.suspected, f"seed {seed} now differs in {self.repeat.difference}"]
        return []


def repeat_openings(checks: Sequence[Check], repeater: Repeater) -> None:
    repeated = []
    for check in checks:
        if not check.reasons and check.witness and check.witness.opening:
            share = _OPENING_SHARE * sum(run.seconds for run in check.runs) if len(checks) > _MANY_JOBS else math.inf
            seconds = min(share, _OPENING_SECONDS)
            repeated.append((check, Extent(seconds=seconds, dearest_evaluation=seconds / 2)))
    for check, attempt in _repeats(repeated, repeater):
        check.repeat = attempt
    for _ in range(_FURTHER_REPEATS):
        # They leave out the same evaluations, and no clock stops them short of the mismatch.
        doubtful = [
            (check, extent._replace(seconds=math.inf))
            for check, extent in repeated
            if check.repeat.difference and not check.unrepeatable
        ]
        for check, attempt in _repeats(doubtful, repeater):
            if attempt.error:
                check.repeat = attempt
            elif attempt.signature != check.repeat.signature:
                check.unrepeatable = check.repeat.difference


def rerun_suspects(checks: Sequence[Check], repeater: Repeater) -> None:
    """A checkpoint is not worth this: it is dropped, as its state might not fit the edited code."""
    suspects = [check for check in checks if check.looks_harmless]
    for check, attempt in _repeats([(check, Extent(is_whole=True)) for check in suspects], repeater):
        check.repeat = attempt


def _repeats(wanted: Sequence[tuple[Check, Extent]], repeater: Repeater) -> list[tuple[Check, Attempt]]:
    runs = []
    for check, extent in wanted:
        assert check.witness
        job = replace(check.job, group=check.job.group.model_copy(update={"folder": check.stored.folder}))
        runs.append(Pending(job, check.witness.seed, check.witness.folder, extent))
    return [(check, attempt) for (check, _), attempt in zip(wanted, repeater(runs), strict=True)]

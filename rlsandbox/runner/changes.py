"""Old results must never pass for new ones. Runs repeat bit for bit, so a stored job is unchanged if it repeats.

1. Other settings, another budget or another evaluation are a change.
2. The opening of one stored seed is repeated. A mismatch is a change, whatever its cause.
3. Where a fingerprint differs, that seed is rerun whole. The same bits make the edit harmless.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rlsandbox.records.identity import differences
from rlsandbox.records.manifest import Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.runner.job import Attempt, Job
from rlsandbox.runner.repeat import WHOLE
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

    @property
    def witness(self) -> RunRecord | None:
        """The run to repeat: of the latest code, and the quickest, as a process's first run also loads kernels."""
        outdated = {seed for change in self.stored.changes if change.kind == "accepted" for seed in change.seeds}
        usable = [run for run in self.runs if run.status == "finished" or run.opening]
        return min(usable, key=lambda run: (run.status != "finished", run.seed in outdated, run.seconds), default=None)

    @property
    def is_worth_keeping(self) -> bool:
        """False where all runs have failed. An edit is then a mend, and they simply start again."""
        return any(run.status == "finished" or (run.status == "unfinished" and run.opening) for run in self.runs)

    @property
    def is_settings_change(self) -> bool:
        return bool(self.stated) or (self.follows is not None and self.follows.is_settings_change)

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
    runs = {}
    for index, check in enumerate(checks):
        if not check.reasons and (witness := check.witness) and witness.opening:
            share = _OPENING_SHARE * sum(run.seconds for run in check.runs) if len(checks) > _MANY_JOBS else math.inf
            runs[index] = _repeat_of(check, witness, min(share, _OPENING_SECONDS))
    for index, attempt in zip(runs, repeater(list(runs.values())), strict=True):
        checks[index].repeat = attempt
    for _ in range(_FURTHER_REPEATS):
        # With all the time there is, so that each gets as far as the mismatch.
        doubtful = [i for i in runs if checks[i].repeat.difference and not checks[i].unrepeatable]
        again = repeater([replace(runs[index], repeat_for=4 * _OPENING_SECONDS) for index in doubtful])
        for index, attempt in zip(doubtful, again, strict=True):
            if attempt.signature != checks[index].repeat.signature:
                checks[index].unrepeatable = checks[index].repeat.difference


def rerun_suspects(checks: Sequence[Check], repeater: Repeater) -> None:
    """A checkpoint is not worth this: it is dropped, as its state might not fit the edited code."""
    suspects = [
        (check, witness)
        for check in checks
        if check.suspected and check.finished and not (check.reasons or check.repeat.difference)
        if (witness := check.witness)
    ]
    attempts = repeater([_repeat_of(check, witness, WHOLE) for check, witness in suspects])
    for (check, _), attempt in zip(suspects, attempts, strict=True):
        check.repeat = attempt


def _repeat_of(check: Check, witness: RunRecord, seconds: float) -> Pending:
    group = check.job.group.model_copy(update={"folder": check.stored.folder})
    return Pending(replace(check.job, group=group), witness.seed, witness.folder, seconds)

"""One launch into one folder: decides what is left to run, runs it, and keeps the records in order."""

import contextlib
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from rlsandbox.core.errors import InputError, notices, printable, whole_number
from rlsandbox.core.privacy import without_secrets
from rlsandbox.records.manifest import Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.runner.job import Attempt, Job
from rlsandbox.runner.ledger import Ledger
from rlsandbox.runner.mean_run import write_mean_run
from rlsandbox.runner.output_folder import claimed
from rlsandbox.runner.progress import ProgressBar
from rlsandbox.runner.workers import InProcess, LocalProcesses, Pending, Workers

_MEAN_REFRESH_SECONDS = 5.0
_WORKER_START_SECONDS = 2.0


class Launch:
    """Use it as a context: it holds the folder's lock and the workers until the block ends.

    Without `out` it gets a new folder under runs/, named after `name`. `workers` defaults to one for each core.
    `csv_names` are the files that the study writes beside its runs.
    """

    def __init__(
        self,
        study: str,
        name: str,
        out: str | Path | None = None,
        *,
        csv_names: Sequence[str],
        workers: int | None = None,
        overwrite: bool = False,
        accept_changes: bool = False,
        scheduler: Any = None,
        progress: bool = True,
    ) -> None:
        if scheduler is not None and workers is not None:
            raise InputError("give workers or a scheduler, not both: a cluster has its own workers.")
        if overwrite and accept_changes:
            raise InputError("give overwrite or accept_changes, not both: one moves old runs aside, one keeps them.")
        self._study, self._name, self._out = study, name, None if out is None else Path(out).expanduser()
        self._csv_names = csv_names
        self._worker_count = joblib.cpu_count() if workers is None else whole_number("workers", workers)
        self._workers_chosen = workers is not None or scheduler is not None
        self._on_change = {"overwrite": overwrite, "accept_changes": accept_changes}
        self._scheduler, self._progress = scheduler, progress
        self._stale_means: dict[str, Group] = {}
        self._has_begun = False
        self._shown_tracebacks: set[str] = set()
        self._shown_notes: set[tuple[str, str]] = set()
        self.succeeded = True
        """Whether every run that was asked for has finished. A search may lose some: that is how it rules them out."""

    def __enter__(self) -> "Launch":
        with contextlib.ExitStack() as stack:
            self._workers = stack.enter_context(contextlib.closing(self._make_workers()))
            claim = claimed(self._out, self._study, self._name, self._csv_names)
            self.folder, manifest = stack.enter_context(claim)
            self.ledger = Ledger(
                self.folder,
                manifest,
                self._csv_names,
                _command(),
                self._repeat,
                workers=self._worker_count,
                **self._on_change,
            )
            stack.callback(self._workers.close)  # they must have stopped before the lock is given up
            self._workers.check_folder(self.folder)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        self._cleanup.close()
        if isinstance(error, KeyboardInterrupt):
            error.folder = self.folder  # type: ignore[attr-defined]
            error.add_note(f"To continue, run it again with the output folder {self.folder}")

    def execute(self, *stages: Sequence[Job], title: str = "") -> dict[tuple[str, str], list[RunRecord]]:
        """Run each stage after the one before, skipping finished runs. Returns the records by problem and learner."""
        jobs = [job for stage in stages for job in stage]
        groups = {group.label: group for group in self.ledger.enter(jobs)}
        self._stale_means |= {group.folder: group for group in groups.values()}
        pending = [[run for job in stage for run in self._left_to_do(job, groups[job.group.label])] for stage in stages]
        if everything := [run for stage in pending for run in stage]:
            workers = self._workers_for(everything)
            self._begin()
            with ProgressBar(title or self._name, everything, visible=self._progress) as bar:
                for stage in pending:
                    self._execute_stage(workers, stage, bar)
            self._refresh_means()
        return {
            job.group.label: [self.ledger.record(groups[job.group.label], seed) for seed in job.group.seeds]
            for job in jobs
        }

    def finish(self) -> None:
        """Until a run begins or this is called nothing is written, so that a later stage can still be refused."""
        self.ledger.commit()
        self._refresh_means()

    def _begin(self) -> None:
        self.ledger.commit()
        if self._progress and not self._has_begun:
            print(printable(f"Curves: rlsandbox board {shlex.quote(str(self.folder))}"), file=sys.stderr)
        self._has_begun = True

    def _workers_for(self, runs: Sequence[Pending]) -> Workers:
        # Starting workers takes seconds, so a lone run or a quick job stays here unless workers are asked for.
        is_little = len(runs) == 1 or sum(run.job.seconds for run in runs) < _WORKER_START_SECONDS
        workers = InProcess() if is_little and not self._workers_chosen else self._workers
        workers.prepare(list({run.job.group.label: run.job for run in runs}.values()))
        return workers

    def _repeat(self, runs: Sequence[Pending]) -> list[Attempt]:
        """Openings are too short to start workers for. On a cluster they must go there, as its bits may differ."""
        if not runs:
            return []
        is_whole = any(run.extent and run.extent.is_whole for run in runs)
        workers = self._workers_for(runs) if is_whole or self._scheduler else InProcess()
        attempts = {}
        with ProgressBar("checking an edit", runs, visible=self._progress and is_whole) as bar:
            for run, attempts[run] in workers.execute(self.folder, runs, bar.advance):
                bar.end(run)
        return [attempts[run] for run in runs]

    def _make_workers(self) -> Workers:
        if self._scheduler is not None:
            from rlsandbox.runner.cluster import DaskWorkers

            return DaskWorkers(self._scheduler)
        return LocalProcesses(self._worker_count) if self._worker_count > 1 else InProcess()

    def _left_to_do(self, job: Job, group: Group) -> list[Pending]:
        entered = replace(job, group=group)
        records = [self.ledger.record(group, seed) for seed in job.group.seeds]
        for record in records:
            if record.status == "failed":
                notices.warning("%s is run again, after: %s", _title(job.group, record.seed), printable(record.error))
        return [Pending(entered, record.seed, record.folder) for record in records if record.status != "finished"]

    def _execute_stage(self, workers: Workers, runs: Sequence[Pending], bar: ProgressBar) -> None:
        refresh_at = time.monotonic() + _MEAN_REFRESH_SECONDS
        for run, attempt in workers.execute(self.folder, runs, bar.advance):
            self._record(run, attempt)
            bar.end(run)
            if (now := time.monotonic()) > refresh_at:
                self._refresh_means()
                refresh_at = now + max(_MEAN_REFRESH_SECONDS, 50 * (time.monotonic() - now))

    def _record(self, run: Pending, attempt: Attempt) -> None:
        group, title = run.job.group, _title(run.job.group, run.seed)
        for remark in attempt.remarks:
            notices.warning("%s: %s", title, printable(remark))
        if attempt.error:
            self.succeeded &= group.search
            details = "" if attempt.details in self._shown_tracebacks else attempt.details
            self._shown_tracebacks.add(attempt.details)
            notices.error("%s failed: %s%s", title, printable(attempt.error), details and f"\n{details.rstrip()}")
            with contextlib.suppress(OSError):  # the disk may be why it failed
                run.folder.path.mkdir(parents=True, exist_ok=True)
                run.folder.progress.unlink(missing_ok=True)
                run.folder.fail(without_secrets(attempt.error, group.secrets))
        else:
            self.ledger.note_files(group.problem, attempt.files_read)
        record = self.ledger.record(group, run.seed, afresh=True)
        for note in record.notes:
            if (group.problem, note) not in self._shown_notes:
                self._shown_notes.add((group.problem, note))
                notices.warning("%s: %s", printable(group.title), printable(note))
        self._stale_means[group.folder] = group

    def _refresh_means(self) -> None:
        while self._stale_means:
            _, group = self._stale_means.popitem()
            write_mean_run(self.folder, group, self.ledger.records(group))


def _command() -> list[str]:
    program = Path(sys.argv[0]) if sys.argv else Path()
    if "rlsandbox" in (program.stem, program.parent.name if program.name == "__main__.py" else ""):
        return ["rlsandbox", *sys.argv[1:]]
    return ["python", *sys.orig_argv[1:]]


def _title(group: Group, seed: int) -> str:
    return printable(f"{group.title}, seed {seed}")

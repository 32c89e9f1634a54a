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
from rlsandbox.records.manifest import Group, LaunchEntry
from rlsandbox.records.run_folder import RunFolder, RunRecord
from rlsandbox.runner.identity import enter_groups
from rlsandbox.runner.job import Attempt, Job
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
        scheduler: Any = None,
        progress: bool = True,
    ) -> None:
        if scheduler is not None and workers is not None:
            raise InputError("give workers or a scheduler, not both: a cluster has its own workers.")
        self._study, self._name, self._out = study, name, None if out is None else Path(out).expanduser()
        self._csv_names = csv_names
        self._worker_count = joblib.cpu_count() if workers is None else whole_number("workers", workers)
        self._workers_chosen = workers is not None or scheduler is not None
        self._overwrite, self._scheduler, self._progress = overwrite, scheduler, progress
        self._entry: LaunchEntry | None = LaunchEntry.now(command_line())
        self._shown_tracebacks: set[str] = set()
        self._shown_notes: set[tuple[str, str]] = set()
        self.succeeded = True
        """Whether every run that was asked for has finished. A search may lose some: that is how it rules them out."""

    def __enter__(self) -> "Launch":
        with contextlib.ExitStack() as stack:
            self._workers = stack.enter_context(contextlib.closing(self._make_workers()))
            claim = claimed(self._out, self._study, self._name, self._csv_names)
            self.folder, self.manifest = stack.enter_context(claim)
            stack.callback(self._workers.close)  # they must have stopped before the lock is given up
            self._workers.check_folder(self.folder)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: object) -> None:
        self._cleanup.close()
        if isinstance(error, KeyboardInterrupt):
            error.folder = self.folder  # type: ignore[attr-defined]
            error.add_note(f"To continue, run it again with the output folder {self.folder}")

    def enter(self, jobs: Sequence[Job], *, overwrite: bool = False) -> None:
        """Put jobs in the manifest, or refuse them where they differ from stored ones. `execute` does this too."""
        groups = [job.group for job in jobs]
        enter_groups(self.folder, self.manifest, groups, self._csv_names, overwrite=overwrite or self._overwrite)
        if self._entry:
            self.manifest.launches.append(self._entry)
            self._entry = None
        self.manifest.write(self.folder)

    def execute(self, *stages: Sequence[Job], title: str = "") -> dict[tuple[str, str], list[RunRecord]]:
        """Run each stage after the one before, skipping finished runs. Returns the records by problem and learner."""
        jobs = [job for stage in stages for job in stage]
        # Starting workers takes seconds, so a lone run or a quick job stays here unless workers are asked for.
        seconds = [job.seconds for job in jobs for _ in job.group.seeds]
        stays_here = not self._workers_chosen and (len(seconds) == 1 or sum(seconds) < _WORKER_START_SECONDS)
        workers = InProcess() if stays_here else self._workers
        workers.prepare(jobs)
        self.enter(jobs)
        groups = [self._stored(job) for job in jobs]
        self._records = {group.folder: {seed: self._read(group, seed) for seed in group.seeds} for group in groups}
        self._stale_means = {group.folder: group for group in groups}
        pending = [[run for job in stage for run in self._left_to_do(job)] for stage in stages]
        if everything := [run for stage in pending for run in stage]:
            with ProgressBar(title or self._name, everything, visible=self._progress) as bar:
                for stage in pending:
                    self._execute_stage(workers, stage, bar)
        self._refresh_means()
        return {
            group.label: [self._records[group.folder][seed] for seed in job.group.seeds]
            for job, group in zip(jobs, groups, strict=True)
        }

    def _make_workers(self) -> Workers:
        if self._scheduler is not None:
            from rlsandbox.runner.cluster import DaskWorkers

            return DaskWorkers(self._scheduler)
        return LocalProcesses(self._worker_count) if self._worker_count > 1 else InProcess()

    def _stored(self, job: Job) -> Group:
        stored = self.manifest.find(job.group.problem, job.group.learner)
        assert stored is not None
        return stored

    def _read(self, group: Group, seed: int) -> RunRecord:
        return RunFolder.of(self.folder, group, seed).read(group, seed)

    def _left_to_do(self, job: Job) -> list[Pending]:
        entered = replace(job, group=self._stored(job))
        records = [self._records[entered.group.folder][seed] for seed in job.group.seeds]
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
                run.folder.fail(attempt.error)
        record = self._records[group.folder][run.seed] = self._read(group, run.seed)
        for note in record.notes:
            if (group.problem, note) not in self._shown_notes:
                self._shown_notes.add((group.problem, note))
                notices.warning("%s: %s", printable(group.title), printable(note))
        self._stale_means[group.folder] = group

    def _refresh_means(self) -> None:
        while self._stale_means:
            folder, group = self._stale_means.popitem()
            write_mean_run(self.folder, group, list(self._records[folder].values()))


def command_line() -> str:
    program = Path(sys.argv[0]) if sys.argv else Path()
    if "rlsandbox" in (program.stem, program.parent.name if program.name == "__main__.py" else ""):
        return shlex.join(["rlsandbox", *sys.argv[1:]])
    return shlex.join(["python", *sys.orig_argv[1:]])


def _title(group: Group, seed: int) -> str:
    return printable(f"{group.title}, seed {seed}")

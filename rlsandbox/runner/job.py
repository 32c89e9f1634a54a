"""A job is one learner on one problem; a run is that job with one seed."""

import contextlib
import errno
import math
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlsandbox.core.errors import InputError, NonFiniteError
from rlsandbox.records.archive import DamagedFileError, read_archive, write_archive
from rlsandbox.records.events import seed_events
from rlsandbox.records.manifest import Group
from rlsandbox.records.metrics import Metrics
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.records.snapshots import UnsavableError

_PULSE_SECONDS = 0.25
_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_SHARE = 0.04
"""Checkpoints grow with replay, so they are spaced to take at most this share of the time."""


@dataclass(frozen=True)
class Job:
    group: Group
    work: Callable[["Run"], dict[str, Any]]
    """Does the run for `run.seed`, and returns its outputs as plain values and arrays."""
    weight: float = 1.0
    """Roughly what one run costs beside the others, for the progress bar."""
    seconds: float = math.inf
    """Roughly how long one run takes, where that can be told beforehand."""


@dataclass
class Attempt:
    """How one go at a run ended. Without an error, the run has finished."""

    error: str = ""
    details: str = ""
    """The traceback, where the error is a bug and not a plain refusal."""
    remarks: list[str] = field(default_factory=list)


class RunError(RuntimeError):
    """A run cannot go on, for a reason that its message tells in full."""


class Run:
    """What a job's work logs to, checkpoints with, and finds its files by."""

    def __init__(self, root: Path, group: Group, seed: int, report_progress: Callable[[float], None]) -> None:
        self.root, self.group, self.seed = root, group, seed
        self.folder = folder = RunFolder.of(root, group, seed)
        self.metrics = Metrics()
        self.saved: dict[str, Any] | None = None
        """The state in the checkpoint, if this run was interrupted before."""
        self.remarks: list[str] = []
        self.notes: list[str] = []
        """What a reader of its numbers must know. Results repeat them, where a remark is only said once."""
        self.engine: str | None = None
        """What really ran it, where that may differ from what its job says."""
        self._report_progress = report_progress
        self._next_pulse = time.monotonic() + _PULSE_SECONDS
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
        if folder.checkpoint.exists():
            try:
                content = read_archive(folder.checkpoint)
                self.metrics, self.saved = Metrics.from_arrays(content["metrics"]), content["state"]
            except DamagedFileError as error:
                self.remarks.append(f"{error} The run was started again.")
        self._open_events()

    def log(self, position: int, values: Mapping[str, float]) -> None:
        """Record numbers. Those whose tag has a slash also go to TensorBoard."""
        self.metrics.add(position, values)
        self._events.scalars(position, values)

    def pulse(self, share_done: float, state: Callable[[], dict[str, Any]] | None = None) -> None:
        """Call this often, at points that `state()` can resume from. It checkpoints when one is due."""
        now = time.monotonic()
        if now >= self._next_pulse:
            self._next_pulse = now + _PULSE_SECONDS
            self._events.flush()
            self._report_progress(share_done)
        if state and now >= self._next_checkpoint:
            try:
                write_archive(self.folder.checkpoint, {"metrics": self.metrics.to_arrays(), "state": state()})
            except UnsavableError as error:
                self.remark(f"No checkpoint was written: {error}")
            took = time.monotonic() - now
            self._next_checkpoint = now + max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE)

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def start_again(self) -> None:
        self.close()
        self.metrics, self.saved = Metrics(), None
        self.folder.checkpoint.unlink(missing_ok=True)
        self._open_events()

    def close(self) -> None:
        self._events.close()

    def _open_events(self) -> None:
        self._events = seed_events(self.folder.path, self.group)
        for position, values in self.metrics.by_position().items():
            self._events.scalars(position, values)


def perform(job: Job, root: Path, seed: int, report_progress: Callable[[float], None]) -> Attempt:
    """Do one run from wherever it stands. Whatever goes wrong in it stays within it."""
    folder, attempt, started = RunFolder.of(root, job.group, seed), Attempt(), time.monotonic()
    try:
        folder.outcome.unlink(missing_ok=True)
        with contextlib.closing(Run(root, job.group, seed, report_progress)) as run:
            attempt.remarks = run.remarks
            resumed = run.saved is not None
            outputs = job.work(run)
        engine = run.engine or job.group.identity.get("engine")
        facts = {"seed": seed, "engine": engine, "resumed": resumed and run.saved is not None}
        facts |= {
            "seconds": round(time.monotonic() - started, 3),
            "remarks": run.remarks,
            "notes": list(dict.fromkeys(run.notes)),
        }
        folder.finish(run.metrics, outputs, facts)
    except (InputError, NonFiniteError, RunError) as error:
        attempt.error = str(error)
    except (Exception, SystemExit) as error:
        if type(error).__name__ == "BdbQuit":
            raise KeyboardInterrupt from None
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            attempt.error = f"the disk is full ({error}). Free some space and repeat the command to continue"
        else:
            attempt.error, attempt.details = f"{type(error).__name__}: {error}", traceback.format_exc()
    return attempt

"""A job is one learner on one problem; a run is that job with one seed."""

import contextlib
import errno
import math
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rlsandbox.core.errors import InputError, NonFiniteError
from rlsandbox.core.files_read import noting_files_read
from rlsandbox.core.privacy import with_texts, without_secrets
from rlsandbox.records.archive import DamagedFileError, read_archive, write_archive
from rlsandbox.records.checksums import Checksums, checksums
from rlsandbox.records.events import seed_events
from rlsandbox.records.manifest import Group
from rlsandbox.records.metrics import Metrics
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.records.snapshots import UnsavableError

PULSE_SECONDS = 0.25
_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_SHARE = 0.04
"""Checkpoints grow with replay, so they are spaced to take at most this share of the time."""


@dataclass(frozen=True)
class Job:
    group: Group
    work: Callable[["Run"], dict[str, Any]]
    """Does the run for `run.seed`, and returns its outputs as plain values and arrays."""
    made_of: Mapping[str, object] = field(default_factory=dict)
    """By name, the classes, functions and objects that may decide its results. Each launch fingerprints them."""
    shared: Collection[str] = ()
    """The names of those that belong to the problem. Learners are only compared where these agree."""
    weight: float = 1.0
    """Roughly what one run costs beside the others, for the progress bar."""
    seconds: float = math.inf
    """Roughly how long one run takes, where that can be told beforehand."""


class Mismatch(NamedTuple):
    """Where a repeat first came out unlike the stored run, and how."""

    name: str
    place: str
    checksum: int

    @property
    def signature(self) -> str:
        return f"{self.name} {self.place}: {self.checksum:x}"


@dataclass
class Attempt:
    """How one go at a run ended. Without an error, the run has finished."""

    error: str = ""
    details: str = ""
    """The traceback, where the error is a bug and not a plain refusal."""
    remarks: list[str] = field(default_factory=list)
    files_read: dict[str, str] = field(default_factory=dict)
    mismatch: Mismatch | None = None
    """Only a repeat can have one."""


class RunError(RuntimeError):
    """A run cannot go on, for a reason that its message tells in full."""


class Run:
    """What a job's work logs to, checkpoints with, and finds its files by."""

    def __init__(self, root: Path, group: Group, seed: int, report_progress: Callable[[float], None]) -> None:
        self.root, self.group, self.seed = root, group, seed
        self.folder = RunFolder.of(root, group, seed)
        self.metrics = Metrics()
        self.opening: dict[str, Checksums] = {}
        self.saved: dict[str, Any] | None = None
        """The state in the checkpoint, if this run was interrupted before."""
        self.remarks: list[str] = []
        self.notes: list[str] = []
        """What a reader of its numbers must know. Results repeat them, where a remark is only said once."""
        self.engine: str | None = None
        """What really ran it, where that may differ from what its job says."""
        self.fallback = ""
        """Why it was started again on the reference engine. A resume and a repeat begin there too."""
        self._report_progress = report_progress
        self._next_pulse = time.monotonic() + PULSE_SECONDS
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS
        self._begin()

    def log(self, position: int, values: Mapping[str, float]) -> None:
        """Record numbers. Those whose tag has a slash also go to TensorBoard."""
        self.metrics.add(position, values)
        self._events.scalars(position, values)

    def mark(self, place: str, numbers: Mapping[str, Any]) -> None:
        """Say where the run stands, within its first second or so. A later launch repeats it this far to check it."""
        self.opening[place] = checksums(numbers)

    def may_skip(self, position: int, timing: str) -> bool:
        """Whether to leave out something that later numbers do not depend on. `timing` is the tag for its seconds."""
        return False

    def pulse(self, share_done: float, state: Callable[[], dict[str, Any]] | None = None) -> None:
        """Call this often, at points that `state()` can resume from. It checkpoints when one is due."""
        now = time.monotonic()
        if now >= self._next_pulse:
            self._next_pulse = now + PULSE_SECONDS
            self._events.flush()
            self._report_progress(share_done)
        if state and now >= self._next_checkpoint:
            try:
                facts = {"metrics": self.metrics.to_arrays(), "opening": self.opening, "fallback": self.fallback}
                write_archive(self.folder.checkpoint, facts | {"state": state()})
            except UnsavableError as error:
                self.remark(f"No checkpoint was written: {error}")
            took = time.monotonic() - now
            self._next_checkpoint = now + max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE)

    def remark(self, text: str) -> None:
        if text not in self.remarks:
            self.remarks.append(text)

    def start_again(self) -> None:
        self.close()
        self.metrics, self.opening, self.saved = Metrics(), {}, None
        self.folder.checkpoint.unlink(missing_ok=True)
        self._begin()

    def close(self) -> None:
        self._events.close()

    def _begin(self) -> None:
        if self.folder.checkpoint.exists():
            try:
                content = read_archive(self.folder.checkpoint)
                self.metrics, self.saved = Metrics.from_arrays(content["metrics"]), content["state"]
                self.opening, self.fallback = content["opening"], content["fallback"]
            except DamagedFileError as error:
                self.remarks.append(f"{error} The run was started again.")
        self._events = seed_events(self.folder.path, self.group)
        for position, values in self.metrics.by_position().items():
            self._events.scalars(position, values)


def perform(job: Job, root: Path, seed: int, report_progress: Callable[[float], None]) -> Attempt:
    """Do one run from wherever it stands."""
    started = time.monotonic()
    with attempted() as attempt:
        RunFolder.of(root, job.group, seed).outcome.unlink(missing_ok=True)
        with contextlib.closing(Run(root, job.group, seed, report_progress)) as run:
            attempt.remarks = run.remarks
            resumed = run.saved is not None
            with noting_files_read() as attempt.files_read:
                outputs = job.work(run)
        texts = {"remarks": run.remarks, "notes": list(dict.fromkeys(run.notes)), "fallback": run.fallback}
        facts = {
            "seed": seed,
            "engine": run.engine or job.group.identity.get("engine"),
            "resumed": resumed and run.saved is not None,
            "seconds": round(time.monotonic() - started, 3),
            **with_texts(texts, lambda text: without_secrets(text, job.group.secrets)),
            "opening": run.opening,
            "read": sorted(Path(path).name for path in attempt.files_read),
        }
        run.folder.finish(run.metrics, outputs, facts)
    return attempt


@contextlib.contextmanager
def attempted() -> Iterator[Attempt]:
    """Whatever goes wrong in the block stays within it."""
    attempt = Attempt()
    try:
        yield attempt
    except (InputError, NonFiniteError, RunError) as error:
        attempt.error = str(error)
    except (Exception, SystemExit) as error:
        if type(error).__name__ == "BdbQuit":
            raise KeyboardInterrupt from None
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            attempt.error = f"the disk is full ({error}). Free some space and repeat the command to continue"
        else:
            attempt.error, attempt.details = f"{type(error).__name__}: {error}", traceback.format_exc()

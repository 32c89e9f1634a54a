"""Runs a stored seed again with today's code, and tells where it first comes out differently. It stores nothing."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rlsandbox.core.files_read import noting_files_read
from rlsandbox.records.checksums import (
    Checksums,
    checksums,
    first_difference,
    is_diagnostic,
    is_timing,
    of_finished_run,
)
from rlsandbox.records.manifest import Group
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.runner.job import PULSE_SECONDS, Attempt, Job, Mismatch, Run, attempted


class Extent(NamedTuple):
    """How much of a run to repeat."""

    is_whole: bool = False
    """Otherwise its opening."""
    seconds: float = math.inf
    """From the first mark, after which the rest of the opening is left out."""
    max_eval_seconds: float = math.inf
    """Those that took more seconds are left out."""
    ignored: frozenset[str] = frozenset()
    """The names of diagnostics that never come out the same, such as a frame rate."""


class _Decided(BaseException):
    """It is no Exception, so that nothing between the work and `repeat` takes it for a fault."""

    def __init__(self, mismatch: Mismatch | None = None) -> None:
        self.mismatch = mismatch


def repeat(job: Job, root: Path, seed: int, report_progress: Callable[[float], None], extent: Extent) -> Attempt:
    with attempted() as attempt, tempfile.TemporaryDirectory(prefix="rlsandbox-") as scratch:
        run = _Repeat(root, job.group, seed, report_progress, Path(scratch), extent)
        try:
            with noting_files_read() as attempt.files_read:
                outputs = job.work(run)
            if extent.is_whole:
                attempt.remarks = run.compare_ends(outputs)
        except _Decided as decided:
            attempt.mismatch = decided.mismatch
    return attempt


class _Repeat(Run):
    def __init__(
        self,
        root: Path,
        group: Group,
        seed: int,
        report_progress: Callable[[float], None],
        scratch: Path,
        extent: Extent,
    ) -> None:
        super().__init__(root, group, seed, report_progress)
        self._stored = self.folder.read(group, seed)
        self._stored_rows = self._stored.metrics.by_position()
        self.folder, self.fallback = RunFolder(scratch), self._stored.fallback
        self._extent = extent
        self._deadline = math.inf
        """It is set at the first mark, so that loading a kernel does not use the time up."""

    def log(self, position: int, values: Mapping[str, float]) -> None:
        self.metrics.add(position, values)
        row = self._stored_rows.get(position, {})
        now = {tag: float(value) for tag, value in values.items() if tag in row}
        if any(row[tag] != value for tag, value in now.items() if not is_timing(tag)):  # the quick test; NaN fails it
            self._compare(checksums(row), checksums(now), f"at {self.group.unit or 'point'} {position:,}")

    def mark(self, place: str, numbers: Mapping[str, Any]) -> None:
        stored = self._stored.opening
        self._compare(stored.get(place, {}), checksums(numbers), place)
        if not self._extent.is_whole and place == list(stored)[-1]:
            raise _Decided
        self._deadline = min(self._deadline, time.monotonic() + self._extent.seconds)

    def may_skip(self, position: int, timing: str) -> bool:
        return self._stored_rows.get(position, {}).get(timing, 0.0) > self._extent.max_eval_seconds

    def pulse(self, share_done: float, state: Callable[[], dict[str, Any]] | None = None) -> None:
        if (now := time.monotonic()) > self._deadline:
            raise _Decided
        if now >= self._next_pulse:
            self._next_pulse = now + PULSE_SECONDS
            self._report_progress(share_done)

    def compare_ends(self, outputs: dict[str, Any]) -> list[str]:
        """Returns the tags that the stored run lacks. More diagnostics change no result, but another measure does."""
        self.folder.finish(self.metrics, outputs, {})
        new = of_finished_run(self.folder)
        self._compare(of_finished_run(self._stored.folder), new, "at the end")
        tags, stored_tags = self.metrics.series.keys(), self._stored.metrics.series.keys()
        if measures := sorted(tag for tag in tags ^ stored_tags if tag.startswith("eval/")):
            raise _Decided(Mismatch(f"whether it logs {measures[0]}", "at all", 0))
        return sorted(tag for tag in tags - stored_tags if "/" in tag)

    def close(self) -> None:
        """It has no events."""

    def _begin(self) -> None:
        """It has no checkpoint."""

    def _compare(self, stored: Checksums, new: Checksums, place: str) -> None:
        shared = {name: value for name, value in new.items() if name in stored and name not in self._extent.ignored}
        if name := first_difference(stored, shared):
            # With the results beside it, as one small number could well come out the same twice by chance.
            checksum = sum(value for other, value in shared.items() if other == name or not is_diagnostic(other))
            raise _Decided(Mismatch(name, place, checksum))

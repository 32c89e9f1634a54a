"""Finds results folders, and rewrites from the run files whatever events they lack or hold in an older layout."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from rlsandbox.core.errors import InputError, notices, printable
from rlsandbox.records.events import has_scalars, seed_events, seed_stamp
from rlsandbox.records.manifest import MANIFEST, REPLACED, Group, Manifest
from rlsandbox.records.run_folder import RunFolder, RunRecord
from rlsandbox.runner.mean_run import mean_is_current, write_mean_run
from rlsandbox.runner.output_folder import locked


def results_folders(top: Path) -> list[Path]:
    """Those at or under `top`, leaving out replaced runs. Raises InputError where there is none."""
    if not top.is_dir():
        raise InputError(f"{top} is not a folder. Give a results folder, or one that holds several, such as runs.")
    readable, complaints = [], []
    for folder in _folders_with_a_manifest(top):
        try:
            Manifest.read(folder)
            readable.append(folder)
        except InputError as error:
            complaints.append(str(error))
    if not readable:
        above = next((parent for parent in top.resolve().parents if (parent / MANIFEST).is_file()), None)
        remedy = f"Give the results folder that it is part of, {above}." if above else "Give the --out of a study."
        raise InputError("\n".join(complaints) or f"{top} is not a results folder and holds none. {remedy}")
    for complaint in complaints:
        notices.warning("%s", printable(complaint))
    return readable


def renew_events(root: Path) -> None:
    """Changes nothing but event files. A folder that a launch is writing to is left to that launch."""
    try:
        # The lock would turn a launch away, so it is only taken when there is work to do.
        if not all(_is_current(root, group, records) for group, records in _stored_runs(root)):
            with contextlib.suppress(filelock.Timeout), locked(root):
                for group, records in _stored_runs(root):
                    _rewrite(root, group, records)
    except OSError as error:
        notices.warning("%s may lack charts: its events cannot be renewed (%s).", printable(str(root)), error.strerror)


def _folders_with_a_manifest(top: Path) -> list[Path]:
    found = []
    if not any(map(_holds_replaced_runs, (top.resolve(), *top.resolve().parents))):
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = sorted(name for name in subfolders if not _holds_replaced_runs(Path(folder, name)))
            if MANIFEST in files:
                found.append(Path(folder))
    return found


def _holds_replaced_runs(folder: Path) -> bool:
    return folder.name == REPLACED and (folder.parent / MANIFEST).is_file()


def _stored_runs(root: Path) -> Iterator[tuple[Group, list[RunRecord]]]:
    """Where a group's run files give no numbers, its events may be the last copy, and are left alone."""
    for group in Manifest.read(root).groups:
        records = [RunFolder.of(root, group, seed).read(group, seed) for seed in group.seeds]
        if any(record.metrics.series for record in records):
            yield group, records


def _stale_seeds(group: Group, records: Sequence[RunRecord]) -> list[RunRecord]:
    """Not failed ones: their events go on past their last checkpoint, and show how they failed."""
    rewritable = [record for record in records if record.status != "failed" and record.metrics.series]
    return [record for record in rewritable if not has_scalars(record.folder.path, seed_stamp(group))]


def _is_current(root: Path, group: Group, records: Sequence[RunRecord]) -> bool:
    return not _stale_seeds(group, records) and mean_is_current(root, group, records)


def _rewrite(root: Path, group: Group, records: Sequence[RunRecord]) -> None:
    for record in _stale_seeds(group, records):
        with seed_events(record.folder.path, group, live=False) as events:
            for position, values in record.metrics.by_position().items():
                events.scalars(position, values)
    write_mean_run(root, group, records)

"""Runs that make way for others are moved into a results folder of their own, where TensorBoard does not see them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from rlsandbox.records.events import hide_events
from rlsandbox.records.files import new_stamped_folder
from rlsandbox.records.manifest import REPLACED, Group, Manifest
from rlsandbox.records.run_folder import RunFolder, mean_folder


def move_aside(root: Path, groups: Sequence[Group]) -> Path:
    """All their seeds go, or old ones would be averaged with new. Returns where to."""
    aside = new_stamped_folder(root / REPLACED)
    Manifest.read(root).model_copy(update={"groups": list(groups)}).write(aside)
    for group in groups:
        (aside / group.folder).mkdir(parents=True)
        if (mean := mean_folder(root, group)).is_dir():
            _move(RunFolder(mean), RunFolder(mean_folder(aside, group)))
        for seed in group.seeds:
            if (folder := RunFolder.of(root, group, seed)).path.is_dir():
                _move(folder, RunFolder.of(aside, group, seed))
    return aside


def _move(old: RunFolder, new: RunFolder) -> None:
    """In one step, so that a kill cannot split a run. The user's own files then go back to where they were."""
    foreign = set(old.path.iterdir()) - set(old.own_files())
    hide_events(old.path)
    old.path.rename(new.path)
    for path in foreign:
        old.path.mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            (new.path / path.name).rename(path)

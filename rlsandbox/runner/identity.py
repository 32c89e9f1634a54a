"""Old results must never pass for new ones: holds the jobs asked for against those in the manifest."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlsandbox.core.errors import InputError
from rlsandbox.core.plain import object_name
from rlsandbox.records.manifest import Group, Manifest
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.runner.mean_run import clear_mean_run

_ABSENT = "unset"


def enter_groups(
    root: Path, manifest: Manifest, groups: Sequence[Group], csv_names: Sequence[str], *, overwrite: bool
) -> None:
    """Add the groups and their seeds to the manifest. One that differs is refused, or its runs are deleted."""
    wanted = [Group.model_validate(json.loads(json.dumps(group.model_dump()))) for group in groups]  # as read back
    changed = []
    for group in wanted:
        stored = manifest.find(group.problem, group.learner)
        if stored and (found := differences(stored.identity, group.identity)):
            changed.append((stored, found))
    if changed and not overwrite:
        lines = [f"  {stored.title}: {'; '.join(found)}" for stored, found in changed[:10]]
        remedy = "Choose another folder or label, or replace those runs with --overwrite (overwrite=True)."
        raise InputError("\n".join([f"{root} holds runs that differ from those asked for:", *lines, remedy]))
    for name in (*csv_names, "report.html") if changed else ():
        (root / name).unlink(missing_ok=True)  # or an interrupted launch would leave the old ones standing
    replaced = [stored for stored, _ in changed]
    labels = [group.label for group in replaced]
    orphans = [group for group in manifest.groups if group.starts_from in labels and group not in replaced]
    manifest.groups = [group for group in manifest.groups if group not in orphans]
    for stored in (*replaced, *orphans):  # all their seeds go, or old ones would be averaged with new
        for seed in stored.seeds:
            RunFolder.of(root, stored, seed).clear()
        clear_mean_run(root, stored)
        stored.seeds = []
    for group in wanted:
        stored = manifest.find(group.problem, group.learner) or manifest.add(group, csv_names)
        for seed in set(group.seeds) - set(stored.seeds):
            folder = RunFolder.of(root, stored, seed)
            if folder.outcome.exists() or folder.checkpoint.exists() or folder.model().exists():
                raise InputError(f"{folder.path} holds a run that the manifest does not list. Move it away.")
        kept = {"folder": stored.folder, "seeds": sorted({*stored.seeds, *group.seeds})}
        manifest.groups[manifest.groups.index(stored)] = group.model_copy(update=kept)


def differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict) and not object_name(old) and not object_name(new):
        return [
            difference
            for key in old | new
            for difference in differences(old.get(key, _ABSENT), new.get(key, _ABSENT), (*path, key))
        ]
    if old == new or repr(old) == repr(new):  # NaN equals itself here
        return []
    name = " ".join(part for part in path if part != "settings")
    is_digest = any("code" in part.split() or part in ("inputs", "data") for part in path)
    if is_digest or isinstance(old, dict) or isinstance(new, dict):
        return [f"{name} changed"]
    return [f"{name} was {old} and is now {new}"]

"""manifest.json: what a results folder holds, and everything needed to run it again."""

import contextlib
import functools
import importlib.metadata
import json
import platform
import subprocess
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from rlsandbox.core.errors import InputError
from rlsandbox.core.plain import concealed
from rlsandbox.core.privacy import secrets_in, with_texts, without_home, without_secrets
from rlsandbox.records.archive import FORMAT_VERSION, DamagedFileError, check_version
from rlsandbox.records.files import file_name, write_json
from rlsandbox.records.migrations import migrated

MANIFEST = "manifest.json"
REPLACED = "replaced"
PREVIEWS = "previews.safetensors"
REPORT_FILES = (PREVIEWS, "figures", "report.html", "table.md", "table.tex")
"""Those of every study. Each adds CSV files of its own."""
_LIBRARIES = ("gymnasium", "numba", "numpy", "pandas", "scikit-learn", "scipy", "stable-baselines3", "torch")


class Conditions(BaseModel):
    """What learners on one problem must have in common to be compared."""

    budget: str
    inputs: dict[str, Any]
    """Digests of the env or the data, and the like. They are only ever tested for equality."""

    def agrees_with(self, other: "Conditions") -> bool:
        shared = self.inputs.keys() & other.inputs.keys()
        return self.budget == other.budget and all(self.inputs[name] == other.inputs[name] for name in shared)


class Change(BaseModel):
    """An edit that a launch met with, and went on after."""

    kind: Literal["harmless", "accepted"]
    """A seed was rerun and came out the same, or the user took the change on with `accept_changes`."""
    launch: str
    """When that launch started."""
    what: str
    seeds: list[int]
    """Those that had finished before it."""
    signature: str = ""
    """How such a seed now comes out, so that the same change is not refused again."""


class Group(BaseModel):
    """One learner on one problem. Its runs differ in their seed and nothing else."""

    problem: str
    learner: str
    identity: dict[str, Any]
    """What the user has stated: settings, budget, evaluation. A change to it forbids continuing."""
    inferred: list[str] = []
    """The names in it that were left to rlsandbox, such as an engine. These count as fingerprints do."""
    fingerprints: dict[str, str] = {}
    """Of all else that may decide the results. Where one differs, stored seeds are rerun to see if it matters."""
    own_code: str = ""
    """A digest of the user's code among that, which tells an edit from an upgrade that came with it."""
    files_read: dict[str, str] = {}
    """A digest for each data file that its runs read. They count as fingerprints do."""
    changes: list[Change] = []
    unrepeatable: str = ""
    """What differed between repeats of one seed, if anything did. Then only the fingerprints tell of a change."""
    protocol: Conditions
    unit: str | None = None
    """What the positions on its curves count, such as "step"."""
    headline: str = "eval/return"
    """The tag that learners are compared by."""
    panel: str = ""
    """Where a problem's learners are not all compared with one another: the name of those that this one is."""
    bounds: dict[str, tuple[float | None, float | None]] = {}
    """The least and the most that a tag's expected value can be, where the study knows."""
    has_fixed_luck: bool = False
    """Whether its problem gives every seed the same draws. Its seeds then give no interval and no test."""
    search: bool = False
    """Whether it only serves to choose settings. Such runs may fail, and are never reported as results."""
    starts_from: tuple[str, str] | None = None
    """The `label` of the group whose runs these build on. When those are replaced, these go too."""
    details: dict[str, Any] = {}
    """The study's own `Details` of this group."""
    seeds: list[int] = []
    folder: str = ""
    secrets: list[str] = Field(default=[], exclude=True, repr=False)
    """To keep out of messages that are stored: those in its identity, and those that a launch has come across."""

    def model_post_init(self, _: Any) -> None:
        """From here on it holds only what may be written, in the form in which it is read back."""
        self.secrets = secrets_in(self.identity)
        as_read_back = json.loads(json.dumps([concealed(self.identity), self.details]))
        self.identity, self.details = with_texts(as_read_back, without_home)
        self.problem, self.learner = without_home(self.problem), without_home(self.learner)

    @property
    def label(self) -> tuple[str, str]:
        return self.problem, self.learner

    @property
    def conditions(self) -> Conditions:
        """Its protocol, with the files that its runs read."""
        return Conditions(budget=self.protocol.budget, inputs=self.protocol.inputs | self.files_read)

    @property
    def why_unchecked(self) -> str:
        return (
            f"does not repeat itself: one seed, run twice, differs in {self.unrepeatable}. So its stored runs are "
            "checked by fingerprints alone, which can miss an edit."
        )

    @property
    def title(self) -> str:
        return f"{self.learner} on {self.problem}"


class LaunchEntry(BaseModel):
    command: str
    started: str
    git_commit: str | None
    versions: dict[str, str]

    @classmethod
    def now(cls, command: str) -> "LaunchEntry":
        started = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(command=command, started=started, git_commit=_git_commit(), versions=versions())


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    study: str
    details: dict[str, Any] = {}
    """The study's own `Details` of the whole folder."""
    launches: list[LaunchEntry] = []
    groups: list[Group] = []

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(f"{folder} is not a results folder: it has no {MANIFEST}.")
        try:
            content = json.loads(path.read_bytes())
            check_version(path, content["format_version"])
            manifest = cls.model_validate(migrated(content))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(f"{path} is damaged, or rlsandbox did not write it.") from error
        secrets = manifest.secrets
        for launch in manifest.launches:
            launch.command = without_secrets(launch.command, secrets)
        for group in manifest.groups:
            if Path(group.folder).is_absolute() or ".." in Path(group.folder).parts:
                raise DamagedFileError(f"{path} is damaged: {group.folder!r} lies outside its folder.")
        return manifest

    @property
    def secrets(self) -> set[str]:
        return {secret for group in self.groups for secret in group.secrets}

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, self.model_dump() | {"details": with_texts(self.details, without_home)})

    def find(self, problem: str, learner: str) -> Group | None:
        return next((group for group in self.groups if group.label == (problem, learner)), None)

    def add(self, group: Group, csv_names: Sequence[str]) -> Group:
        """Enter a new group, without seeds, under a folder that no other label or file shares on any file system."""
        parents = {other.problem: Path(other.folder).parent.name for other in self.groups}
        taken = [*parents.values(), MANIFEST, REPLACED, *REPORT_FILES, *csv_names]
        parent = parents.get(group.problem) or file_name(group.problem, taken)
        siblings = [Path(other.folder).name for other in self.groups if other.problem == group.problem]
        folder = f"{parent}/{file_name(group.learner, siblings)}"
        self.groups.append(group.model_copy(update={"folder": folder, "seeds": []}))
        return self.groups[-1]


class Details(BaseModel):
    """What one kind of study tells its results. It stores `model_dump()` as `details`, and they read it with `of`.

    Unlike a group's identity, details may change from one launch to the next.
    """

    @classmethod
    def of(cls, owner: Group | Manifest) -> Self:
        try:
            return cls.model_validate(owner.details)
        except ValidationError as error:
            raise DamagedFileError(f"{MANIFEST} is damaged, or rlsandbox did not write it.") from error


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("rlsandbox", *_LIBRARIES):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # tabular studies need no torch
            found[name] = importlib.metadata.version(name)
    return found


def _git_commit() -> str | None:
    """The commit of the project that the user runs from, marked when it has uncommitted edits."""
    command = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None

"""The arms of a transfer study, and what an RL or a supervised family must supply to run them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.envs.families import Family, Role
from rlsandbox.records.manifest import Manifest
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.runner.job import Run, RunError


@dataclass(frozen=True)
class Arm:
    name: str
    role: Role
    shared: bool = False
    """One network for all its tasks, where the others have one for each."""
    baseline: str | None = None
    source: str | None = None
    """The arm whose trunk it starts from."""
    frozen: bool = False
    one_task: bool = False
    """Only the first task, with the samples of all: pretraining without variety."""


ARMS = {
    arm.name: arm
    for arm in (
        Arm("separate", "training"),
        Arm("shared", "training", shared=True, baseline="separate"),
        Arm("unrelated-separate", "unrelated"),
        Arm("unrelated-shared", "unrelated", shared=True, baseline="unrelated-separate"),
        Arm("one-task", "training", shared=True, one_task=True),
        Arm("scratch", "held-out"),
        Arm("fine-tuned", "held-out", baseline="scratch", source="shared"),
        Arm("frozen", "held-out", baseline="scratch", source="shared", frozen=True),
        Arm("unrelated-fine-tuned", "held-out", baseline="scratch", source="unrelated-shared"),
        Arm("one-task-fine-tuned", "held-out", baseline="scratch", source="one-task"),
    )
}


def choose_arms(family: Family, names: Iterable[str] | None) -> list[Arm]:
    """The named arms with their baselines and sources, or all that the family has tasks for."""

    def missing_role(arm: Arm) -> str | None:
        roles = [arm.role, *([ARMS[arm.source].role] if arm.source else []), *(["held-out"] if arm.one_task else [])]
        return next((role for role in roles if role not in family.roles), None)

    if names is None:
        return [arm for arm in ARMS.values() if not missing_role(arm)]
    wanted: set[str | None] = set()
    for name in [names] if isinstance(names, str) else names:
        if name not in ARMS:
            raise InputError(f"no arm {name!r}. {suggestion(name, ARMS)}")
        if role := missing_role(ARMS[name]):
            raise InputError(f"the arm {name!r} needs {role} tasks, and {family.name} has none.")
        wanted |= {name, ARMS[name].baseline, ARMS[name].source}
    if not any(ARMS[name].baseline for name in wanted if name):
        raise InputError("these arms hold nothing to compare. Name one that has a baseline, such as 'shared'.")
    return [arm for arm in ARMS.values() if arm.name in wanted]


@dataclass(frozen=True)
class Source:
    """The job whose trunk an arm starts from. Each run takes that of its own seed."""

    problem: str
    learner: str

    def trunk_for(self, run: Run) -> Path:
        group = Manifest.read(run.root).find(self.problem, self.learner)
        assert group is not None
        folder = RunFolder.of(run.root, group, run.seed)
        if folder.read_outcome()["status"] != "finished":
            raise RunError(f"it starts from the trunk of {self.learner}, which did not finish")
        if not folder.trunk.exists():
            raise RunError(f"it starts from the trunk of {self.learner}, and {folder.trunk} has been deleted")
        return folder.trunk


class Protocol(ABC):
    """How one kind of learner is put through an arm."""

    unit: str
    samples: int
    """For each task."""
    own_rate: float | None
    """The learning rate that the user set, if any."""
    is_standard: bool
    """Whether the learner is the one that the family's rates were found for."""
    made_of: dict[str, object]
    """As a job takes it, with "the tasks" among them."""
    files_read: dict[str, str] = {}  # noqa: RUF012 (replaced, never changed)
    """While the tasks were made."""

    @abstractmethod
    def task_names(self, role: Role) -> list[str]: ...

    @abstractmethod
    def identity(self, arm: Arm, rate: float) -> dict[str, Any]:
        """What the user has stated of the arm. Raises InputError where it cannot be run."""

    @abstractmethod
    def work(self, arm: Arm, rate: float, source: Source | None) -> Callable[[Run], dict[str, Any]]: ...

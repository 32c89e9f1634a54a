"""The arms of a transfer study, and what an RL or a supervised family must supply to run them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.envs.families import Family, Role
from rlsandbox.records.manifest import Manifest
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.runner.job import Run, RunError

BASELINES: dict[Role, str] = {"training": "separate", "unrelated": "unrelated-separate", "held-out": "scratch"}
CONTROL = "unrelated-"
"""Before an arm's name, it names the same arm with the unrelated tasks in place of the training ones."""


@dataclass(frozen=True)
class Arm:
    """One way of learning the tasks: by default, one network for all training tasks.

    `settings` and `agent` take the place of the study's. With a `source`, it is a network for each held-out task,
    which starts from the trunk of the arm of that name. An arm that shares, and differs in more than how, gets a
    baseline that differs alike. Otherwise its gain from a wider network, say, would pass for one from sharing.
    """

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    agent: Any = None
    source: str | None = None
    frozen: bool = False
    """Whether the source's trunk stays as it is."""
    shared: bool = True
    """False gives each task a network of its own."""
    role: Role = "training"
    one_task: bool = False
    """Only the first task, with the samples of all: pretraining without variety."""
    baseline: str | None = field(default=None, init=False)
    """The arm that it is held against. `choose_arms` fills it in."""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip() and isinstance(self.settings, Mapping)):
            raise InputError('an arm takes a name and a dict of settings, as in Arm("wide", {"hidden": [256]}).')
        if self.frozen and not self.source:
            raise InputError(f"the arm {self.name!r} is frozen, so it needs a source whose trunk it keeps.")
        if self.role not in BASELINES:
            raise InputError(f"no role {self.role!r}. {suggestion(str(self.role), BASELINES)}")
        if self.source:
            vars(self).update(role="held-out", shared=False)

    @property
    def is_team(self) -> bool:
        """Whether several tasks train one network."""
        return self.shared and not self.one_task


ARMS = {
    arm.name: arm
    for arm in (
        *(Arm(name, shared=False, role=role) for role, name in BASELINES.items()),
        Arm("shared"),
        *(Arm(sharing, {"sharing": sharing}) for sharing in ("pooled", "conditioned", "experts", "auto")),
        Arm("one-task", one_task=True),
        Arm("fine-tuned", source="shared"),
        Arm("frozen", source="shared", frozen=True),
        Arm("one-task-fine-tuned", source="one-task"),
    )
}
_OF_SHARING = ("sharing", "shared_layers", "balance")
_USUAL = (
    *("shared", "pooled", "conditioned", "unrelated-shared"),
    *("fine-tuned", "frozen", "unrelated-fine-tuned", "one-task-fine-tuned"),
)


def choose_arms(
    family: Family, given: Iterable[str | Arm] | None, why_not: Callable[[Arm, Arm | None], str]
) -> tuple[list[Arm], dict[str, str]]:
    """The given arms, or the usual ones that can run, each after its baseline and source. And why others cannot."""
    wanted = list(_USUAL if given is None else [given] if isinstance(given, str | Arm) else given)
    known = dict(ARMS)
    for own in wanted:
        if not isinstance(own, str | Arm):
            raise InputError(f"arms takes names and Arm objects, not {own!r}.")
        if isinstance(own, Arm) and (known.setdefault(own.name, own) != own or own.name.startswith(CONTROL)):
            raise InputError(f"the name {own.name!r} is taken by another arm. Give yours its own.")
    chosen: dict[str, Arm] = {}
    left_out, reasons = {}, dict[str, str]()
    for name in (arm if isinstance(arm, str) else arm.name for arm in wanted):
        needed = _with_needs(_find(name, known), known)
        roles = [*(arm.role for arm in needed), *(["held-out"] if needed[-1].one_task else [])]
        if lacking := [role for role in roles if role not in family.roles]:
            if given is not None:
                raise InputError(f"the arm {name!r} needs {lacking[0]} tasks, and {family.name} has none.")
            continue
        for arm in needed:
            if arm.name not in reasons:
                source = needed[0] if arm.source else None
                reasons[arm.name] = (reasons[source.name] if source else "") or why_not(arm, source)
        if reason := next(filter(None, (reasons[arm.name] for arm in needed)), ""):
            if given is not None:
                raise InputError(f"the arm {name!r} cannot run: {reason}")
            left_out[name] = reason
        else:
            chosen |= {arm.name: arm for arm in needed}
    if not any(arm.baseline for arm in chosen.values()):
        raise InputError("these arms hold nothing to compare. Name one that has a baseline, such as 'shared'.")
    return list(chosen.values()), left_out


def _find(name: str, known: Mapping[str, Arm]) -> Arm:
    if name in known:
        return known[name]
    arm = known.get(name.removeprefix(CONTROL))
    if arm is None or arm.one_task or arm.name in BASELINES.values():
        raise InputError(f"no arm {name!r}. {suggestion(name, [*known, *_USUAL])}")
    return replace(arm, name=name, **{"source": CONTROL + arm.source} if arm.source else {"role": "unrelated"})  # type: ignore[arg-type]


def _with_needs(arm: Arm, known: Mapping[str, Arm]) -> list[Arm]:
    """Its source if it has one, its baseline, and then itself."""
    if arm.one_task or arm.name in BASELINES.values():
        return [arm]
    needs = []
    if arm.source:
        if not (source := _find(arm.source, known)).shared or source.role == "held-out":
            raise InputError(f"the arm {arm.name!r} starts from {source.name!r}, which trains no shared trunk.")
        needs.append(_with_needs(source, known)[-1])
        # It is built as its source was, or the trunk would not fit.
        alike = {name: value for name, value in source.settings.items() if name not in ("sharing", "learning_rate")}
        arm = replace(arm, settings=alike | dict(arm.settings), agent=source.agent if arm.agent is None else arm.agent)
    baseline = ARMS[BASELINES[arm.role]]
    others = {name: value for name, value in arm.settings.items() if name not in _OF_SHARING}
    if (arm.shared or arm.source) and (others.keys() - {"learning_rate"} or arm.agent is not None):
        name = f"{arm.name}-{'scratch' if arm.role == 'held-out' else 'separate'}"
        if name in known:
            raise InputError(f"{name!r} is the name of the baseline that {arm.name!r} gets. Give yours another.")
        baseline = replace(baseline, name=name, settings=others, agent=arm.agent)
    held = replace(arm)
    vars(held).update(baseline=baseline.name)
    return [*needs, baseline, held]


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
    the_tasks: object
    """What decides them, to be fingerprinted."""
    files_read: dict[str, str] = {}  # noqa: RUF012 (replaced, never changed)
    """While the tasks were made."""
    remarks: Sequence[str] = ()

    @abstractmethod
    def task_names(self, role: Role) -> list[str]: ...

    @abstractmethod
    def samples(self, role: Role) -> int:
        """The budget of each task."""

    def has_log_axis(self, role: Role) -> bool:
        return False

    @abstractmethod
    def why_not(self, arm: Arm, source: Arm | None) -> str:
        """Why this learner or these tasks do not lend themselves to the arm, if so."""

    @abstractmethod
    def own_rate(self, arm: Arm) -> float | None:
        """The learning rate that the user set, if any."""

    @abstractmethod
    def is_standard(self, arm: Arm) -> bool:
        """Whether its learner is the one that the family's rates were found for."""

    @abstractmethod
    def made_of(self, arm: Arm) -> dict[str, object]:
        """The learner, as a job takes it."""

    @abstractmethod
    def identity(self, arm: Arm, rate: float) -> dict[str, Any]:
        """What the user has stated of the arm. Raises InputError where it cannot be run."""

    @abstractmethod
    def work(self, arm: Arm, rate: float, source: Source | None) -> Callable[[Run], dict[str, Any]]: ...


def refuse_own_sharing(sharing: object) -> None:
    if sharing != "trunk":
        raise InputError(
            "the study sets sharing for each arm. Leave it out, and name the arms: "
            'arms=["pooled", Arm("mine", {"sharing": ...})].'
        )


def refuse_overlap(held_out: str, training: str) -> None:
    raise InputError(f"the held-out task {held_out!r} is also the training task {training!r}. Leave it out of one.")

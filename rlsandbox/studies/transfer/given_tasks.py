"""From the tasks as the user gives them to a family, and to the protocol that runs its kind."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from rlsandbox.core.errors import InputError, suggestion, whole_number
from rlsandbox.envs.families import CartPoles, EnvFamily, Family, Role
from rlsandbox.envs.minigrid_family import MiniGrids
from rlsandbox.envs.own_family import OwnFamily, ScoreRange
from rlsandbox.envs.rooms import Rooms
from rlsandbox.envs.sources import EnvLike, EnvSource, as_source
from rlsandbox.studies.labels import labelled
from rlsandbox.studies.transfer.arms import Protocol
from rlsandbox.studies.transfer.data_families import DataFamily, Digits, Teacher
from rlsandbox.training.evaluation import EPISODE_CAP, EvaluationPlan

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Rooms, CartPoles, MiniGrids, Teacher, Digits)}

Envs = Sequence[EnvLike] | Mapping[str, EnvLike]


def built_in_family(name: str, /, **arguments: Any) -> Family:
    if name not in FAMILIES:
        hint = "A table needs its target and task columns." if "." in name else suggestion(name, FAMILIES)
        raise InputError(f"no task family {name!r}. {hint}")
    known = inspect.signature(FAMILIES[name]).parameters
    for argument in arguments.keys() - known.keys():
        raise InputError(
            f"{name} has no argument {argument!r}. {suggestion(argument, known) if known else 'It takes none.'}"
        )
    return FAMILIES[name](**arguments)


def table_family(table: Any, target: str | None, task: str | None, held_out: Any) -> Family:
    from rlsandbox.studies.transfer.table_family import TableFamily

    if target is None or task is None:
        raise InputError("a table needs both its target column and its task column.")
    return TableFamily(table, target, task, held_out=None if isinstance(held_out, tuple) and not held_out else held_out)


def as_family(tasks: Any, held_out: Envs, unrelated: Envs, threshold: float | None, score_range: ScoreRange) -> Family:
    if isinstance(tasks, str | Family):
        if held_out or unrelated or score_range:
            raise InputError(
                "a family brings its own held-out tasks, controls and scores. Or give tasks as a list of envs."
            )
        if isinstance(tasks, str):
            return built_in_family(tasks)
        for name in ("name", "threshold", *(["sizes"] if isinstance(tasks, DataFamily) else [])):
            if not hasattr(tasks, name):
                raise InputError(f"{type(tasks).__name__} needs the attribute {name!r}.")
        return tasks
    given: dict[Role, Envs] = {"training": tasks, "unrelated": unrelated, "held-out": held_out}
    envs: dict[Role, dict[str, EnvSource]] = {}
    for role, own in given.items():
        if own or role == "training":
            taken = [name for sources in envs.values() for name in sources]
            envs[role] = _named(own, f"{role} task", taken)
    if len(envs["training"]) < 2 and not held_out:
        raise InputError("one task has nothing to share with. Give more tasks, or held_out ones.")
    return OwnFamily(envs, threshold, score_range, EPISODE_CAP)


def _named(envs: Envs, kind: str, taken: list[str]) -> dict[str, EnvSource]:
    """Variants of one env are numbered, as they all bear its name."""

    def name(_: Any, source: EnvSource) -> str:
        taken.append(source.name if source.name not in taken else f"{source.name} #{len(taken) + 1}")
        return taken[-1]

    return labelled(envs, kind, as_source, name)


def protocol_for(
    family: Family,
    agent: Any,
    settings: dict[str, Any],
    evaluations: int | None,
    episodes: int | None,
    engine: str,
    **budgets: Any,
) -> Protocol:
    steps, sizes = (budgets["steps"], budgets["held_out_steps"]), (budgets["sizes"], budgets["held_out_sizes"])
    if isinstance(family, EnvFamily):
        from rlsandbox.studies.transfer.rl_arms import EnvProtocol

        if any(each is not None for each in sizes):
            raise InputError(f"{family.name} has envs, so its budget is in steps, not sizes.")
        count = family.evaluations if evaluations is None else whole_number("evaluations", evaluations)
        return EnvProtocol(family, agent, settings, *steps, EvaluationPlan.of(count, episodes), engine)
    from rlsandbox.studies.transfer.data_arms import DataProtocol

    assert isinstance(family, DataFamily)
    if (*steps, evaluations, episodes, engine) != (None, None, None, None, "auto"):
        raise InputError(f"{family.name} is supervised: it runs at sizes of samples, without steps or episodes.")
    return DataProtocol(family, agent, settings, *sizes)

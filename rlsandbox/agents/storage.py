"""Saved agents. A file never names code to import: a user's class is passed in by the user."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from rlsandbox import agents
from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.migrations import (
    from_format_1,
    from_format_2,
    scaling_of_format_2,
    settings_from_format_1,
    settings_from_format_2,
)
from rlsandbox.agents.scalers import Scaler
from rlsandbox.agents.schedules import Schedule
from rlsandbox.core.errors import InputError
from rlsandbox.core.plain import as_plain, concealed, holds_object
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.scaling import Scaling
from rlsandbox.envs.spaces import space_from_tree, space_to_tree
from rlsandbox.records.archive import read_with_version, write_archive


def plain_settings(agent: Agent, *, conceal: bool = True) -> dict[str, Any]:
    """The settings as JSON holds them. A schedule is written as `--set` takes it, and a secret has a stand-in."""
    plain = {name: str(v) if isinstance(v, Schedule) else as_plain(v) for name, v in agent.settings().items()}
    return concealed(plain) if conceal else plain


def save_agent(agent: Agent, path: Path) -> None:
    agent.require_trained()
    content = {
        "class": type(agent).__name__,
        "built_in": type(agent).__name__ in agents.__all__ and getattr(agents, type(agent).__name__) is type(agent),
        "settings": plain_settings(agent),
        "spaces": [[space_to_tree(space) for space in task] for task in agent.spaces],
        "input_scalings": [list(scaling) for scaling in agent.input_scalings],
        "state": agent.state_dict(),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_archive(path, content)


def load_agent(path: str | Path, agent_class: type[Agent] | Agent | None = None, **settings: Any) -> Agent:
    """Read what `agent.save` wrote. `settings` replace saved ones, as in `device="cpu"`.

    For a class of your own, pass it. Where a setting was an object or a secret, which no file holds, pass it
    too, or pass an agent that has it in place of the class.
    """
    content, version = read_with_version(Path(path))
    if "class" not in content:
        raise InputError(f"{path} is not a saved agent.")
    kind = _class_for(path, content, agent_class)
    at_hand = agent_class.settings() if isinstance(agent_class, Agent) else {}
    chosen = {}
    for name, value in content["settings"].items():
        if not holds_object(value):
            chosen[name] = value
        elif name in at_hand:
            chosen[name] = at_hand[name]
        elif name not in settings and {name: value} != concealed({name: as_plain(getattr(kind, name, None))}):
            raise InputError(f"{path} cannot hold the setting {name!r}. Pass it: load_agent(path, {name}=...).")
    chosen = settings_from_format_1(chosen, kind) if version == 1 else chosen
    chosen = (settings_from_format_2(chosen, kind) if version < 3 else chosen) | settings
    agent = kind(**chosen)
    try:
        return _filled(agent, path, content, version, settings)
    except Exception as error:
        if version > 2 or vars(agent).get("_has_stock_trunk") is not False:
            raise
        first_error = error
    # Format 2 encoded for the stock trunk wherever a hook mentioned that trunk, even in an unused branch.
    agent = kind(**chosen)
    vars(agent)["_has_stock_trunk"] = True
    with contextlib.suppress(Exception):
        return _filled(agent, path, content, version, settings)
    raise first_error


def _filled(agent: Agent, path: str | Path, content: dict[str, Any], version: int, settings: dict[str, Any]) -> Agent:
    spaces = [TaskSpaces(*map(space_from_tree, task)) for task in content["spaces"]]
    with GlobalRandomness(0):
        scaler = _saved_scaler(content["input_scalings"]) if version > 2 else scaling_of_format_2
        agent.attach(spaces, np.random.default_rng(0), scaler)
    state = from_format_1(content["state"], agent) if version == 1 else content["state"]
    state = from_format_2(state) if version < 3 else state
    if settings.keys() & agent.fixed_after_setup - {"device"}:
        state.pop("replays", None)  # it may no longer fit
    try:
        agent.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the network that {agent.name} builds now: {error}") from error
    agent.follow_schedules()
    return agent


def _saved_scaler(saved: list[list[np.ndarray]]) -> Scaler:
    left = iter(saved)

    def scaler(encoder: ArrayEncoder, *_: object) -> Scaling:
        if (arrays := next(left, None)) is None or len(arrays[0]) != encoder.size:
            raise InputError("it was saved with other inputs. Load it with the same settings and class.")
        return Scaling(*arrays)

    return scaler


def _class_for(path: str | Path, content: dict[str, Any], given: type[Agent] | Agent | None) -> type[Agent]:
    name = content["class"]
    if given is None and content["built_in"] and name in agents.__all__:
        given = getattr(agents, name)
    if given is None:
        raise InputError(
            f"{path} holds a {name}, which is not built in. Pass the class: load_agent(path, {name}), "
            f"or --agent file.py:{name}."
        )
    kind = type(given) if isinstance(given, Agent) else given
    if name not in [base.__name__ for base in kind.__mro__]:
        raise InputError(f"{path} holds a {name}, not a {kind.__name__}.")
    return kind

"""From what a user calls an agent (a name, a file and class, a class or an instance) to an agent."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from rlsandbox import agents
from rlsandbox.agents.base import Agent
from rlsandbox.core.errors import InputError, suggestion

BUILT_IN = {
    "q-learning": "QLearning",
    "sarsa": "Sarsa",
    "expected-sarsa": "ExpectedSarsa",
    "double-q-learning": "DoubleQLearning",
    "sarsa-lambda": "SarsaLambda",
    "dyna-q": "DynaQ",
    "random": "RandomAgent",
    "dqn": "DQN",
    "dqn-plus": "DQNPlus",
}

AgentLike = Agent | str | type


def as_agent(agent: AgentLike, /, **settings: Any) -> Agent:
    if isinstance(agent, Agent):
        return agent.replace(**settings) if settings else agent
    if isinstance(agent, str) and agent.startswith("sb3:"):
        return agents.SB3(agent.removeprefix("sb3:"), **settings)
    kind = find_class(agent) if isinstance(agent, str) else agent
    if isinstance(kind, type) and issubclass(kind, Agent):
        if missing := sorted(kind.__abstractmethods__):
            raise InputError(f"{kind.__name__} must define {' and '.join(missing)}.")
        return kind(**settings)
    if any(base.__name__ == "BaseAlgorithm" for base in getattr(kind, "__mro__", ())):
        return agents.SB3(kind, **settings)
    raise InputError(f"{agent!r} is not an agent. Pass an Agent, such as QLearning(), or its name.")


def default_label(agent: AgentLike) -> str:
    if isinstance(agent, str):
        return agent if agent.startswith("sb3:") else agent.rpartition(":")[2]
    name = agent.name if isinstance(agent, Agent) else agent.__name__
    return {built_in: label for label, built_in in BUILT_IN.items()}.get(name, name)


def find_class(name: str) -> Any:
    """The class behind `sarsa`, `path/to/file.py:Class` or `module:Class`."""
    if name in BUILT_IN:
        return getattr(agents, BUILT_IN[name])
    location, _, class_name = name.rpartition(":")
    if name.endswith(".py"):
        raise InputError(f"name the class too: {name}:ClassName.")
    if not location:
        raise InputError(f"no agent {name!r}. {suggestion(name, [*BUILT_IN, 'sb3:PPO', 'file.py:Class'])}")
    module = _import(location)
    if not hasattr(module, class_name):
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{location} has no class {class_name!r}. {suggestion(class_name, classes)}")
    return getattr(module, class_name)


def _import(location: str) -> ModuleType:
    if not location.endswith(".py"):
        try:
            return importlib.import_module(location)
        except ModuleNotFoundError as error:
            raise InputError(f"cannot import {location!r}: {error}. For a file, write file.py:Class.") from error
    path = Path(location).resolve()
    spec = importlib.util.spec_from_file_location(f"rlsandbox_file_{path.stem}", path)
    if spec is None or not path.is_file():
        raise InputError(f"there is no file {location}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # like a script, it may import its neighbours
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source: cached bytecode misses an edit made within the same second.
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f", line {lines[-1]}" if lines else ""
        raise InputError(f"cannot load {location}{place}: {type(error).__name__}: {error}") from error
    return module

"""From what a user calls an agent (a name, a file and class, a class or an instance) to an agent."""

from typing import Any

from rlsandbox import agents
from rlsandbox.agents.base import Agent
from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.core.importing import find_in

BUILT_IN = {
    "q-learning": "QLearning",
    "sarsa": "Sarsa",
    "expected-sarsa": "ExpectedSarsa",
    "double-q-learning": "DoubleQLearning",
    "sarsa-lambda": "SarsaLambda",
    "dyna-q": "DynaQ",
    "tile-sarsa": "TileSarsa",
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
    return find_in(location, class_name, "class")

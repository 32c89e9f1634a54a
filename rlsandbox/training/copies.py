"""Copies of an agent: to train, so that the user's own stays as it is, and to look at, so that training does."""

import copy
import types
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from rlsandbox.agents.base import Agent, AgentT, TaskSpaces
from rlsandbox.agents.scalers import by_random_play
from rlsandbox.agents.state import copy_state_from_class
from rlsandbox.core.definitions import contents, copy_of_function
from rlsandbox.core.errors import InputError
from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs.driver import Latest
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.spaces import means_the_same


def private_copy(agent: AgentT) -> AgentT:
    """A copy that later edits do not reach, not even those of a list or a dict on its class."""
    agent = copy.deepcopy(agent)
    copy_state_from_class(agent)
    return agent


def attached_copy(agent: AgentT, sources: Sequence[EnvSource], seed: int, first_task: int = 0) -> AgentT:
    """A copy that is fitted to the envs and draws from the seed's stream. A trained one keeps what it learned."""
    agent = copy.deepcopy(agent)
    rng = np.random.default_rng(derive_seed(seed, Stream.AGENT, first_task))
    agent.progress = 0.0
    if not agent.spaces:
        spaces = [TaskSpaces(source.observation_space, source.action_space) for source in sources]
        agent.attach(spaces, rng, by_random_play(sources))
        return agent
    if len(sources) != len(agent.spaces):
        raise InputError(f"this {agent.name} was trained on {len(agent.spaces)} envs, and is given {len(sources)}.")
    for task, source in enumerate(sources):
        require_fit(agent, source, task)
    agent.rng = rng
    agent.follow_schedules()
    return agent


def require_fit(agent: Agent, source: EnvSource, task: int) -> None:
    if misfit := first_misfit(agent.spaces[task], source):
        raise InputError(f"this {agent.name} was trained on {misfit[0]}, but {source.name} has {misfit[1]}.")


def first_misfit(known: TaskSpaces, source: EnvSource) -> tuple[Space[Any], Space[Any]] | None:
    if not means_the_same(known.observations, source.observation_space, are_actions=False):
        return known.observations, source.observation_space
    if not means_the_same(known.actions, source.action_space, are_actions=True):
        return known.actions, source.action_space
    return None


def working_copy(agent: AgentT, seed: int, *, sharing: Collection[str] = ()) -> AgentT:
    """A deep copy to call hooks on, with a stream of its own. It shares the attributes named in `sharing`."""
    duplicate = copy.deepcopy(agent) if agent.trained_by else copy.copy(agent)
    if not agent.trained_by:
        own = {name: value for name, value in vars(agent).items() if name not in sharing}
        # A tensor in an autograd graph cannot be copied, and no hook changes one.
        shared: dict[int, Any] = {id(tensor): tensor for tensor in _graph_tensors(own)}
        shared |= {id(space): space for task in agent.spaces for space in task}
        shared[id(agent)] = duplicate
        for name, value in own.items():
            try:
                vars(duplicate)[name] = copy.deepcopy(value, shared)
            except TypeError:  # an open file, say, which a copy that only looks has no use for
                if not sharing:
                    raise
        vars(duplicate).update({name: _rebound(value, shared) for name, value in own.items() if _is_closure(value)})
    duplicate.rng, duplicate.latest_by_task = np.random.default_rng(seed), [Latest() for _ in agent.spaces]
    return duplicate


def _is_closure(value: object) -> bool:
    return isinstance(value, types.FunctionType) and value.__closure__ is not None


def _rebound(function: types.FunctionType, copies: dict[int, Any]) -> types.FunctionType:
    """A function that `setup` has made refers to the agent. The copy's must refer to the copy."""
    cells = tuple(types.CellType(copies.get(id(each), each)) for each in map(contents, function.__closure__ or ()))
    return copy_of_function(function, cells)


def _graph_tensors(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple | deque):
        return [
            found for item in (value.values() if isinstance(value, dict) else value) for found in _graph_tensors(item)
        ]
    return [value] if getattr(value, "grad_fn", None) is not None else []

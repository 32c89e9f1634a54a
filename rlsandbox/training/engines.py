"""Chooses the engine, and compiles the user's code only after it has matched the reference engine."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.tabular import TabularAgent
from rlsandbox.compiled.layout import Layout, NotCompilableError
from rlsandbox.compiled.tabular_loop import CompiledLoop
from rlsandbox.core.errors import InputError, notices, suggestion
from rlsandbox.core.randomness import Stream, derive_seed, repeatable
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.starting import attached_copy, start_loop

Engine = Literal["auto", "compiled", "reference"]

_TRIAL_STEPS = 300
_TOLERANCE = 1e-9  # exp and log differ in their last bit between NumPy and Numba


def choose_engine(agent: Agent, sources: Sequence[EnvSource], budget: Budget, requested: str, label: str = "") -> str:
    """Also the check, before any run, that the agent can use these envs."""
    if requested not in get_args(Engine):
        raise InputError(f"no engine {requested!r}. {suggestion(str(requested), get_args(Engine))}")
    agent.revalidate()
    subject = f"{label or agent.name} on {', '.join(dict.fromkeys(source.name for source in sources))}"
    if agent.own_engine and budget.unit != "step":
        raise InputError(f"{subject}: its schedules need a budget of steps, not episodes.")
    with repeatable(0):
        try:
            ready = attached_copy(agent, sources, seed=0)
        except InputError as error:
            raise InputError(f"{subject}: {str(error).removeprefix(agent.name + ': ')}") from None
        if ready.own_engine and requested != "compiled":
            return ready.own_engine
        if requested == "reference":
            return requested
        reason = _why_not_tabular(ready, sources[0]) if isinstance(ready, TabularAgent) else ready.why_not_compiled()
    if reason is None:
        return "compiled"
    if requested == "compiled":
        raise InputError(f'{subject} cannot use the compiled engine: {reason}. Use engine="auto".')
    notices.warning("%s uses the reference engine: %s.", subject, reason)
    return "reference"


def _why_not_tabular(agent: TabularAgent, source: EnvSource) -> str | None:
    if source.table is None:
        return source.why_no_table
    if [agent.encoders[0](state) for state in range(len(source.table.start))] != list(range(len(agent.q))):
        return "it has its own encoding of states"
    try:
        if Layout.of(agent).has_user_code:
            # Random values show wrong arithmetic, and the first ones how ties and zeros are handled.
            for q in (np.random.default_rng(0).uniform(-1, 1, agent.q.shape), agent.q):
                _compare_engines(agent, q, source)
    except NotCompilableError as error:
        return str(error)
    return None


def _compare_engines(agent: TabularAgent, q: np.ndarray, source: EnvSource) -> None:
    assert source.table is not None
    budget, states = Budget.of(_TRIAL_STEPS, None), []
    for engine in ("compiled", "reference"):
        twin = copy.deepcopy(agent)
        twin.q[...] = q
        try:
            with warnings.catch_warnings(action="ignore"):
                if engine == "compiled":
                    twin.start_training(engine)
                    loop: Any = CompiledLoop(twin, source.table, derive_seed(0, Stream.TRAINING_ENV), budget)
                else:
                    loop = start_loop(twin, [source], budget, 0, engine)
                loop.run([Stop(_TRIAL_STEPS)])
        except NotCompilableError:
            raise
        except Exception as error:
            raise NotCompilableError(f"a {engine} trial raised {type(error).__name__}: {error}") from error
        states.append({name: getattr(twin, name) for name in _compared(Layout.of(agent))})
    for name, compiled in states[0].items():
        reference = states[1][name]
        same = np.shape(compiled) == np.shape(reference)
        if not same or not np.allclose(compiled, reference, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True):
            raise NotCompilableError(f"compiled, it gives another {name} than in Python")


def _compared(layout: Layout) -> list[str]:
    return list(dict.fromkeys(["q", *layout.arrays, *layout.scalars]))

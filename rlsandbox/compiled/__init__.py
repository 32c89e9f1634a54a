"""The compiled engine: all that uses Numba or LLVM. `core.accelerator` is the only way in.

For any agent, it gives the reference engine's result within rounding, or steps aside and says why. `tensors` is
imported only where it is needed, as it imports torch.
"""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from rlsandbox.agents.base import Agent
from rlsandbox.compiled import loop, trial
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.caches import compile_loops as compile_loops
from rlsandbox.compiled.lanes import spare_driver
from rlsandbox.compiled.playing import play_compiled as play_compiled
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.core.traced import traced_names
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget
from rlsandbox.training.loop import Loop

if TYPE_CHECKING:
    from rlsandbox.compiled.tensors.calls import CompiledMethods

_TYPICAL_EPISODE = 200


def put_on_trial(agent: Agent, sources: Sequence[EnvSource], budget: Budget, *, insist: bool) -> tuple[str, list[str]]:
    """Compiles what `agent` needs, which spoils it. Returns why it cannot be compiled, and what will run in Python."""
    try:
        if agent.trained_by:
            raise NotCompilableError(f"it trains in the loop of {agent.trained_by}")
        if not traced_names(type(agent)):
            trial.try_numpy_agent(agent, sources)
            return "", []
        _calls()
        return "", trial.try_agent_with_programs(
            agent, sources, compiles_steps=_is_long(sources, budget), insist=insist
        )
    except (NotCompilableError, EnginesDisagreeError) as error:
        return str(error), []


def start_loop(
    agent: Agent,
    sources: Sequence[EnvSource],
    env_seeds: Sequence[int],
    make_envs: Callable[[], list[Driver]],
    budget: Budget,
) -> Loop:
    """For an agent like one that has passed its trial."""
    if traced_names(type(agent)):
        return loop.LoopWithPrograms(agent, make_envs(), budget, compiles_steps=_is_long(sources, budget))
    from_table = len(sources) == 1 and sources[0].table
    try:
        return loop.CompiledLoop(
            agent, [spare_driver(agent, sources[0], env_seeds[0])] if from_table else make_envs(), budget
        )
    except NotCompilableError as error:  # this seed has built another agent or env than the trial's
        raise EnginesDisagreeError(str(error)) from None


def methods_of(owner: Any, *, is_repeated: bool = False, is_known: bool = False) -> "CompiledMethods | None":
    """For an object that is used for a while outside any run, such as a player. None if it has nothing to compile.

    `is_known` says that its like was audited a moment ago, so that only new traces need an audit. `is_repeated`
    makes the promise that `RepeatedMethods` asks for.
    """
    if not traced_names(type(owner)) or getattr(owner, "device", "cpu") != "cpu":
        return None
    try:
        calls = _calls()
    except NotCompilableError:
        return None
    methods = calls.RepeatedMethods(owner) if is_repeated else calls.CompiledMethods(owner, is_known=is_known)
    return cast("CompiledMethods", methods)


def _calls() -> ModuleType:
    try:
        return importlib.import_module("rlsandbox.compiled.tensors.calls")
    except Exception as error:  # it uses parts of PyTorch that are half private
        raise NotCompilableError(f"the compiler does not fit this PyTorch ({type(error).__name__}: {error})") from error


def _is_long(sources: Sequence[EnvSource], budget: Budget) -> bool:
    length = 1 if budget.unit == "step" else sources[0].time_limit or _TYPICAL_EPISODE
    return budget.total * length * len(sources) >= loop.WORTH_A_LOOP

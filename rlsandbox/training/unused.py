"""Finds by rehearsal what the user's hooks leave unused: a setting, an optimizer, or the env's action masks."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.own_code import assigned_hooks, is_built_in, own_code
from rlsandbox.agents.settings import REQUIRED, settings_of
from rlsandbox.agents.tabular.td import UNDRAWN, TDAgent, UndrawnActionError
from rlsandbox.core.errors import InputError
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.rehearsal import LONG, SHORT, Cue, real_cue, rehearse


def refuse_unused(agent: Agent, ready: Agent, sources: Sequence[EnvSource]) -> None:
    """`ready` is an attached copy of `agent`."""
    if agent.trained_by or not (code := own_code(agent)):
        return
    if isinstance(agent, TDAgent) and "next_value" in code and not agent._draws_next_action:
        _try_to_rehearse(agent, sources, SHORT, frozenset({"learn: next_value"}))  # it raises if it uses its action
    refusals = {name: _refusal(agent, name) for name in agent._setting_names if _is_asked_for(agent, name)}
    refusals |= ready.required_reads()
    for read in unread(agent, sources, refusals):
        declaration = f'If it is used only late in a run, set declared_used = ("{_subject(read)}",) on the class.'
        raise InputError(f"{refusals[read]} {declaration}")


def unread(agent: Agent, sources: Sequence[EnvSource], reads: Iterable[str]) -> list[str]:
    """Those of `reads` that the user's code cuts off. A setting that was never of use is not among them."""
    used = {"action_masks", *agent.declared_used}  # the loop gives effect to action_masks
    missing = [read for read in reads if _subject(read) not in used] if own_code(agent) else []
    bases = {name: _earlier_readers(agent, name) for name in missing if _is_own_setting(agent, name)}
    missing = _never_read(agent, sources, [read for read in missing if bases.get(read, True)]) or []
    return [read for read in missing if read not in bases or any(_reads(b, agent, sources, read) for b in bases[read])]


def mask_caveat(agent: Agent, envs: Sequence[Driver]) -> str:
    """After a run on envs with masks: where the masks did not hold, if anywhere."""
    reads: set[str] = set()
    if own_code(agent) and not agent.trained_by:
        actions: list[Any] = [task.actions for task in agent.spaces]
        cues = [Cue(env.latest.info, np.ones(space.n, bool)) for env, space in zip(envs, actions, strict=False)]
        with contextlib.suppress(Exception):
            reads = rehearse(agent, agent.spaces, cues, SHORT, prepare=_withhold_action)
    return agent.mask_caveat(reads)


def _withhold_action(agent: Any) -> None:
    """A drawn action is a legal one. A `next_value` that uses it now raises, and so gets no caveat."""
    if isinstance(agent, TDAgent):
        next_value = agent.next_value
        vars(agent)["next_value"] = lambda state, action: next_value(state, UNDRAWN)


def _never_read(agent: Agent, sources: Sequence[EnvSource], missing: list[str]) -> list[str] | None:
    """None where the rehearsal fails."""
    reads: set[str] | None = set()
    for steps in (SHORT, LONG):
        if missing:
            reads = _try_to_rehearse(agent, sources, steps, frozenset(missing))
            missing = [read for read in missing if read not in (reads or ())]
    return None if reads is None else missing


def _try_to_rehearse(agent: Agent, sources: Sequence[EnvSource], steps: int, wanted: frozenset[str]) -> set[str] | None:
    """Only the long rehearsal pays for copies of the real envs."""
    cues = [real_cue(agent, source) if steps == LONG else Cue({}) for source in sources]
    spaces = [TaskSpaces(source.observation_space, source.action_space) for source in sources]
    try:
        return rehearse(agent, spaces, cues, steps, wanted)
    except UndrawnActionError:
        raise
    except Exception:  # made-up steps may not suit a hook, and the run itself shows a bug with its traceback
        return None


def _is_own_setting(agent: Agent, name: str) -> bool:
    built_in = [base for base in type(agent).__mro__ if is_built_in(base)]
    return name in agent._setting_names and not any(name in settings_of(base) for base in built_in)


def _earlier_readers(agent: Agent, name: str) -> list[type[Agent]]:
    """The classes that have this setting, and whose hooks the agent may have replaced."""
    bases = type(agent).__mro__[0 if assigned_hooks(agent) else 1 :]
    return [base for base in bases if issubclass(base, Agent) and name in settings_of(base)]


def _reads(base: type[Agent], agent: Agent, sources: Sequence[EnvSource], name: str) -> bool:
    try:
        parent = base(**{key: value for key, value in agent.settings().items() if key in settings_of(base)})
        return _never_read(parent, sources, [name]) == []
    except Exception:  # it is abstract, or has a constructor of its own
        return False


def _subject(read: str) -> str:
    return read.partition(".")[0]


def _is_asked_for(agent: Agent, name: str) -> bool:
    """Whether the user chose a setting's value, or a subclass switched it on."""
    value = agent.settings()[name]
    defaults = [vars(base)[name] for base in type(agent).__mro__ if name in vars(base)] or [REQUIRED]
    if isinstance(value, bool):
        return value and defaults[-1] is False
    return name in agent._given and (isinstance(value, np.ndarray) or value != defaults[0])


def _refusal(agent: Agent, name: str) -> str:
    value = agent.settings()[name]
    remedy = f"Set {name}=False" if value is True else "Leave it out"
    return (
        f"{name}={value!r} would do nothing, because the hook that reads it is overridden. "
        f"{remedy}, or use self.{name} in your own."
    )

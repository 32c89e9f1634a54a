"""Chooses the engine. The reference engine defines what is right, and the compiled one must earn its place."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from rlsandbox.agents.base import Agent
from rlsandbox.agents.periodic import periodic_methods
from rlsandbox.core.accelerator import accelerator, why_no_accelerator
from rlsandbox.core.errors import InputError, notices, suggestion
from rlsandbox.core.randomness import repeatable
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget
from rlsandbox.training.copies import attached_copy
from rlsandbox.training.unused import refuse_unused

Engine = Literal["auto", "compiled", "reference"]


class Choice(NamedTuple):
    engine: str
    encoding: str
    """How the agent sees the first env's observations, unless by an encoder of its own."""


def choose_engine(
    agent: Agent, sources: Sequence[EnvSource], budget: Budget, requested: str, label: str = ""
) -> Choice:
    """Also the check, before any run, that the agent can use these envs."""
    if requested not in get_args(Engine):
        raise InputError(f"no engine {requested!r}. {suggestion(str(requested), get_args(Engine))}")
    agent.revalidate()
    subject = f"{label or agent.name} on {', '.join(dict.fromkeys(source.name for source in sources))}"
    if agent.trained_by and budget.unit != "step":
        raise InputError(f"{subject}: its schedules need a budget of steps, not episodes.")
    for name in periodic_methods(type(agent)) if agent.trained_by else ():
        raise InputError(f"{subject}: the loop of {agent.trained_by} would never call {name}. Remove its @every.")
    with repeatable(0):
        try:
            ready = attached_copy(agent, sources, seed=0)
            refuse_unused(agent, ready, sources)
            ready.start_training()  # it has checks of its own
            encoding = str(ready.encoders[0]) if hasattr(ready.encoders[0], "is_plain") else ""
            _say_encodings(ready, sources, label or agent.name)
            if ready.trained_by and requested != "compiled":
                return Choice(ready.trained_by, encoding)
            if requested == "reference":
                return Choice(requested, encoding)
            engine = accelerator()
            insist = requested == "compiled"
            reason, slow = (
                engine.put_on_trial(ready, sources, budget, insist=insist) if engine else (why_no_accelerator(), [])
            )
        except InputError as error:
            raise InputError(f"{subject}: {str(error).removeprefix(agent.name + ': ')}") from None
    if not reason:
        say_slow_parts(label or agent.name, sources, slow)
        return Choice("compiled", encoding)
    if insist:
        raise InputError(f'{subject} cannot use the compiled engine: {reason}. Use engine="auto".')
    notices.warning("%s uses the reference engine: %s.", subject, reason)
    return Choice("reference", encoding)


def say_slow_parts(label: str, sources: Sequence[EnvSource], parts: Sequence[str]) -> None:
    """Each once, whether the trial finds it or the run."""
    for line in (f"{label} runs partly in Python: {part}." for part in parts):
        if line not in sources[0].announced:
            sources[0].announced.add(line)
            notices.warning("%s", line)


def _say_encodings(agent: Agent, sources: Sequence[EnvSource], label: str) -> None:
    """Once for each env and encoding, unless it is plain."""
    for encoder, source in zip(agent.encoders, sources, strict=True):
        if not getattr(encoder, "is_plain", True) and str(encoder) not in source.announced:
            source.announced.add(str(encoder))
            notices.warning("%s sees the observations of %s as %s.", label, source.name, encoder)

"""Before any run: compiles what an agent needs on copies of its envs, and holds some steps against Python's."""

import contextlib
from collections.abc import Sequence

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.agents.own_code import leaving_no_mark, own_code
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.compiled.audits import TRIAL_STEPS, NotCompilableError
from rlsandbox.compiled.lanes import driver_on_trial
from rlsandbox.compiled.loop import CompiledLoop, LoopWithPrograms
from rlsandbox.core.errors import EnginesDisagreeError, notices
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.rehearsal import SHORT, cap_settings, made_up_driver


def try_numpy_agent(agent: Agent, sources: Sequence[EnvSource]) -> None:
    if any(hasattr(value, "parameters") for value in vars(agent).values()):
        raise NotCompilableError("it runs PyTorch in Python. Mark its methods on tensors with @traced")
    for source in sources:
        if source.why_no_simulator:
            raise NotCompilableError(source.why_no_simulator)
    try:
        with contextlib.ExitStack() as stack:
            envs = [stack.enter_context(driver_on_trial(agent, source, task)) for task, source in enumerate(sources)]
            loop = CompiledLoop(agent, envs, Budget.of(TRIAL_STEPS, None))
            # Its first values show how ties and zeros are handled, and random ones show wrong arithmetic.
            loop.audit(TRIAL_STEPS, loop.advance_compiled)
            if isinstance(agent, TabularAgent):
                agent.q[...] = np.random.default_rng(0).uniform(-1, 1, agent.q.shape)
                loop.audit(TRIAL_STEPS, loop.advance_compiled)
    except (NotCompilableError, EnginesDisagreeError):
        raise
    except Exception as error:
        raise NotCompilableError(f"a compiled trial raised {type(error).__name__}: {error}") from error


def try_agent_with_programs(
    agent: Agent, sources: Sequence[EnvSource], *, compiles_steps: bool, insist: bool
) -> list[str]:
    """Returns what will run in Python. A fault of the agent or of an env is left for the run to report."""
    if (device := getattr(agent, "device", "cpu")) != "cpu":
        raise NotCompilableError(f"its device is {device}")
    cap_settings(agent, sparing=["batch_size"])  # so that what is compiled now is what the run needs
    with leaving_no_mark(agent, [source.code for source in sources]), contextlib.ExitStack() as stack:
        try:
            envs = [_driver(agent, source, task, stack) for task, source in enumerate(sources)]
            loop = LoopWithPrograms(agent, envs, Budget.of(SHORT + TRIAL_STEPS, None), compiles_steps=compiles_steps)
            loop.run([Stop(SHORT)])
            with loop.methods.at_work():
                loop.audit_steps(TRIAL_STEPS if own_code(agent) or loop.steps_have_users_code() else SHORT)
        except EnginesDisagreeError:
            raise
        except Exception:
            return []
    if insist and (reasons := loop.methods.history.why_eager):
        raise NotCompilableError(next(iter(reasons.values())))
    for task, reason in (steps.why_in_python if (steps := loop.steps()) else {}).items():
        _say_why_in_python(sources[task], reason)
    for source in sources if steps else ():
        _say_why_in_python(source, source.why_no_simulator)
    return loop.slow_parts()


def _driver(agent: Agent, source: EnvSource, task: int, stack: contextlib.ExitStack) -> Driver:
    """An env that the user handed over may not survive copying, and must not be touched."""
    return stack.enter_context((made_up_driver if source.why_no_simulator else driver_on_trial)(agent, source, task))


def _say_why_in_python(source: EnvSource, reason: str | None) -> None:
    """Only of a `Simulator`, which its writer expects to compile."""
    if reason and source.is_simulator and reason not in source.announced:
        source.announced.add(reason)
        notices.warning("%s is stepped in Python: %s.", source.name, reason)

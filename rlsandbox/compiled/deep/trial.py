"""Before any run: decides whether to wait for PyTorch's compiler, compiles, and audits a few updates."""

import contextlib
import copy
import warnings
from collections.abc import Sequence

import numpy as np

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.hooks import names_reached
from rlsandbox.compiled.audits import TRIAL_STEPS, NotCompilableError
from rlsandbox.compiled.compiled_env import CompiledEnv, driver_on_trial
from rlsandbox.compiled.deep.backup import Backup
from rlsandbox.compiled.deep.crew import Crew
from rlsandbox.compiled.deep.inductor import require_compiler
from rlsandbox.compiled.deep.stand_in import STRIKES
from rlsandbox.core.errors import InputError, notices
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget
from rlsandbox.training.loop import EnginesDisagreeError

WORTH_COMPILING = 50_000
"""Steps, over all tasks. It must not depend on the number of seeds or on the cache, or a seed's result would."""
_TYPICAL_EPISODE = 200
_STEPS, _EPISODE_LENGTH = 24, 8


def put_on_trial(agent: DQN, sources: Sequence[EnvSource], budget: Budget, *, insist: bool) -> None:
    agent.start_training()
    crew = Crew.for_training(agent)
    if not (crew.why_not_kernels or crew.runs_users_code()):
        for task, source in enumerate(sources):
            _try_env(agent, task, source)
    if crew.why_not_kernels:
        length = 1 if budget.unit == "step" else sources[0].time_limit or _TYPICAL_EPISODE
        if not insist and budget.total * length * len(sources) < WORTH_COMPILING:
            raise NotCompilableError(
                f"{crew.why_not_kernels}, and a run of under {WORTH_COMPILING:,} steps does not wait for the "
                'compiler. With engine="compiled" it does'
            )
        require_compiler()
    elif crew.runs_users_code() or not is_stock(agent, "DQN.next_value"):
        return  # no need to show the user's hooks made-up steps: a stand-in's first real call is audited too
    methods = [name for name in names_reached(agent, "enter_episode", "act", "learn") if name not in vars(agent)]
    globals_and_closures = Backup(agent, methods)
    try:
        with warnings.catch_warnings(action="ignore"):
            _listen_to_copies(agent, sources)
            _exercise(agent, crew)
    except (InputError, EnginesDisagreeError):
        raise
    except Exception as error:
        if insist:
            raise
        # It is a bug, which the run will show with its traceback, or a hook that made-up steps do not suit.
        raise NotCompilableError(f"a trial raised {type(error).__name__}: {error}".splitlines()[0]) from error
    finally:
        globals_and_closures.restore()
    if crew.why_stepped_aside:
        raise NotCompilableError(crew.why_stepped_aside)


def _try_env(agent: DQN, task: int, source: EnvSource) -> None:
    """An env that does not compile is stepped in Python. One that compiles to something else is not trusted at all."""
    reason = source.why_no_simulator
    if not (reason or source.table):
        try:
            with driver_on_trial(agent, source, task) as driver:
                state = agent.encoders[task](driver.start()).astype(np.float32)
                env = None if driver.has_masks else CompiledEnv(driver, agent.encoders[task], state)
                difference = env and env.audit(TRIAL_STEPS, seed=0)
        except NotCompilableError as error:
            reason = str(error)
        except Exception:  # a fault of the env, for the run to report
            return
        else:
            if difference:
                raise EnginesDisagreeError(f"in {source.name}, {difference}")
    if reason and source.core_digest and reason not in source.announced:
        source.announced.add(reason)
        notices.warning("%s is stepped in Python: %s.", source.name, reason)


def _listen_to_copies(agent: DQN, sources: Sequence[EnvSource]) -> None:
    """The made-up steps get a real info and a real mask, so that what is compiled now is what the run needs."""
    for agent.task, source in enumerate(sources):
        latest = agent.latest_by_task[agent.task]
        # Without them, the run compiles for itself. A fault of the env is for the run to report.
        with contextlib.suppress(Exception), contextlib.closing(source.spare_copy()) as env:
            driver = Driver(env, 0, latest, masks=source.may_give_masks(agent.action_masks))
            driver.start()
            first_info, first_mask = latest.info, latest.mask
            driver.step(env.action_space.start + int(agent.action_mask.argmax()))  # type: ignore[attr-defined]
            info, mask = {**first_info, **latest.info}, first_mask if latest.mask is None else latest.mask
            driver.release()
            latest.info, latest.mask = info, mask


def _exercise(agent: DQN, crew: Crew) -> None:
    """On made-up steps, as an env that the user handed over may not survive copying, and must not be touched."""
    spaces = [copy.deepcopy(task.observations) for task in agent.spaces]
    for space in spaces:
        space.seed(0)

    def made_up_state() -> np.ndarray:
        state: np.ndarray = agent.encoders[agent.task](spaces[agent.task].sample())
        return state.clip(-3, 3) if state.dtype.kind == "f" else state

    for step in range(_STEPS):
        for agent.task in range(len(spaces)):
            if step % _EPISODE_LENGTH == 0:
                agent.enter_episode()
            state, ends = made_up_state(), (step + 1) % _EPISODE_LENGTH == 0
            if (mask := agent.latest_by_task[agent.task].mask) is not None:
                agent.remember_mask(state, mask)
            agent.learn(state, agent.act(state), agent.rng.normal(), made_up_state(), ends, False)
    with crew.at_work():
        for _ in range(STRIKES):
            agent.update()
        for _ in range(STRIKES):
            agent.values(made_up_state()[None])
    if crew.why_not_kernels and not crew.why_stepped_aside:  # when evaluated, a noisy network is another graph
        agent.stop_training()
        Crew.for_playing(agent, may_trace=True)
        agent.values(made_up_state()[None])

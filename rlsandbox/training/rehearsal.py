"""Made-up steps, which show what an agent's code does before a run and without touching the run's envs."""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.own_code import assigned_hooks, leaving_no_mark
from rlsandbox.agents.periodic import interval_of, periodic_methods
from rlsandbox.core.spying import spying
from rlsandbox.envs.driver import Driver, Latest
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget, Stop
from rlsandbox.training.python_loop import PythonLoop

SHORT, LONG = 40, 3_000
"""Steps. The short rehearsal reaches every stock hook, and the long one outlasts a hook's own warm-up."""

_BOOKKEEPING = frozenset({"check_settings", "follow_schedules", "state_dict", "_require_memory_for_batch"})
"""These methods read a setting without giving it effect."""
_SCOPES = frozenset({"learn", "next_value"})


class MadeUpEnv(gymnasium.Env[Any, Any]):
    """Random observations and rewards. Each episode is a step longer than the last, and ends in the other way."""

    def __init__(self, spaces: TaskSpaces, info: Mapping[str, Any]) -> None:
        self.observation_space, self.action_space = spaces
        self._info, self._length, self._step = info, 3, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._length, self._step = self._length + 1, 0
        return _clipped(self.observation_space.sample()), dict(self._info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self._step += 1
        reward = round(self.np_random.normal(), 6 * (self._step % 2))  # a hook may wait for exactly 0 or 1
        ends, terminates = self._step == self._length, self._length % 2 == 0
        observation = _clipped(self.observation_space.sample())
        return observation, reward, ends and terminates, ends and not terminates, dict(self._info)


def _clipped(observation: Any) -> Any:
    """Some envs give the largest float as a bound, and a loss on such samples would overflow."""
    if isinstance(observation, dict):
        return {key: _clipped(part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(_clipped, observation))
    is_float = isinstance(observation, np.ndarray) and observation.dtype.kind == "f"
    return observation.clip(-3, 3) if is_float else observation


class Cue(NamedTuple):
    """What a made-up env gives beside each observation. A mask is given only if the agent is to heed it."""

    info: Mapping[str, Any]
    mask: np.ndarray | None = None


def real_cue(agent: Agent, source: EnvSource) -> Cue:
    """From a reset and a step of a spare copy. Where that fails the cue is blank, and the run reports any fault."""
    cue, latest = Cue({}), Latest()
    with contextlib.suppress(Exception), leaving_no_mark(agent, source.code):
        env: Any = source.spare_copy()
        masks = source.may_give_masks(agent.action_masks)
        with contextlib.closing(env), Driver(env, 0, latest, masks=masks) as driver:
            driver.start()
            cue = Cue(dict(latest.info), latest.mask)
            driver.step(env.action_space.start + (0 if cue.mask is None else int(cue.mask.argmax())))
            cue = Cue({**cue.info, **latest.info}, cue.mask if latest.mask is None else latest.mask)
    return cue


@contextlib.contextmanager
def made_up_loop(agent: Agent, sources: Sequence[EnvSource | Cue], steps: int) -> Iterator[PythonLoop]:
    """A loop with a budget of `steps` that trains an attached agent, and so spoils it."""
    with contextlib.ExitStack() as stack:
        drivers = [stack.enter_context(made_up_driver(agent, source, task)) for task, source in enumerate(sources)]
        agent.start_training()
        yield PythonLoop(agent, drivers, Budget.of(steps, None))


def made_up_driver(agent: Agent, source: EnvSource | Cue, task: int) -> Driver:
    info, mask = source if isinstance(source, Cue) else real_cue(agent, source)
    env = MadeUpEnv(agent.spaces[task], info if mask is None else {**info, "action_mask": mask})
    return Driver(env, task, agent.latest_by_task[task], masks=mask is not None)  # it seeds the spaces


def cap_settings(agent: Agent, sparing: Collection[str] = ()) -> None:
    """Lowers settings to the class's `rehearsal_caps`, so that a few dozen steps are cheap and reach every hook."""
    caps = {name: cap for name, cap in agent.rehearsal_caps.items() if name not in sparing}
    vars(agent).update({name: min(vars(agent)[name], cap) for name, cap in caps.items()})


def rehearse(
    agent: Agent,
    spaces: Sequence[TaskSpaces],
    cues: Sequence[Cue],
    steps: int,
    wanted: frozenset[str] = frozenset(),
    prepare: Callable[[Any], None] = lambda _: None,
) -> set[str]:
    """What an untrained copy reads, from its construction on. It stops once it has read all that is `wanted`.

    A read is named "epsilon", and also "learn: epsilon" if it was made in `learn`. On one of the agent's
    `watched_parts`, it is named like "replay.draw". `prepare` may change the copy before it is attached.
    """
    reads = _Reads()

    def is_done() -> bool:
        return bool(wanted) and wanted <= reads.names

    with leaving_no_mark(agent), spying([type(agent)], reads.on_agent):
        double = agent.replace()
        vars(double).update(copy.deepcopy(assigned_hooks(agent), {id(agent): double}))
        prepare(double)
        cap_settings(double)
        double.attach(spaces, np.random.default_rng(0))
        if is_done() or not steps:
            return reads.names
        with reads.watching(double.watched_parts()), made_up_loop(double, cues, steps) as loop:
            loop.run(Stop(step + 1) for step in range(steps) if not is_done())
            if wanted and not is_done():
                _call_other_hooks(loop)
    return reads.names


def _call_other_hooks(loop: PythonLoop) -> None:
    """Those that steps alone may not reach."""
    agent = loop.agent
    for name, interval in periodic_methods(type(agent)).items():
        if interval_of(agent, interval):
            getattr(agent, name)()
    agent.metrics()
    agent.stop_training()
    for task in loop.tasks:
        agent.predict(_clipped(task.env.env.observation_space.sample()), task.index)


class _Reads:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self._running: list[str] = []
        """The bookkeeping methods and scopes that have been entered."""

    def on_agent(self, agent: object, name: str, value: Any) -> Any:
        if _BOOKKEEPING.isdisjoint(self._running):
            self.names.add(name)
            self.names.update(f"{scope}: {name}" for scope in self._running)
        is_followed = (name in _BOOKKEEPING or name in _SCOPES) and callable(value)
        return functools.partial(self._call, name, value) if is_followed else value

    def watching(self, parts: Mapping[str, object]) -> contextlib.AbstractContextManager[None]:
        def on_part(part: object, name: str, value: Any) -> Any:
            self.names.update(f"{label}.{name}" for label, each in parts.items() if each is part or each is type(part))
            return value

        return spying(parts.values(), on_part)

    def _call(self, name: str, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        self._running.append(name)
        try:
            return method(*arguments, **keywords)
        finally:
            self._running.pop()

"""Traces a function of an agent so that nothing that the user wrote is frozen or dropped in silence.

The agent's numbers go in as tensors, so that schedules work and a grid compiles once. A tensor that the function
stores is stored after each call. All else that it read is watched, and any other side effect is refused.
"""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsandbox.agents.base import Agent
from rlsandbox.agents.readings import EnvReading, Reading
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep import inductor
from rlsandbox.compiled.deep.backup import Backup
from rlsandbox.compiled.deep.inductor import signature
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.compiled.deep.watch import Change, Holder, Watch
from rlsandbox.core.definitions import is_library_module

Function = Callable[..., Sequence[Tensor]]


class Traced:
    """`function(*arguments)` as a graph. Tracing leaves the agent as it was."""

    def __init__(self, agent: Agent, function: Function, arguments: Sequence[Tensor], *, may_freeze: bool) -> None:
        attempt = _best_attempt(agent, function, arguments)
        if not may_freeze and attempt.numbers_read.keys() - attempt.numbers.keys():
            raise NotCompilableError("it needs a plain number")
        self.agent, self.graph, self._numbers = agent, attempt.graph, attempt.numbers
        self._held, self._stores = self.graph.inputs[len(arguments) :], attempt.stores
        self._signatures = list(map(signature, self._held))
        self.watch = Watch(agent, attempt.backup.names)
        self.watch.ignore_tensors_but(self._held)
        self.stores_tensors = bool(self._stores)

    def compile(self, title: str) -> None:
        self._program = inductor.load(self.graph, title)

    def __call__(self, arguments: list[Tensor]) -> list[Tensor]:
        for name, number in self._numbers.items():
            number[()] = getattr(self.agent, name)
        results = self._program(arguments + self._held + [draw() for draw in self.graph.draws])
        for holder, key in reversed(self._stores):
            holder.write(key, results.pop())
        return results

    def catch_up(self) -> bool:
        """Whether the graph still holds. It does where tensors have only moved, or been swapped for their like."""
        watch = self.watch
        if watch.is_unchanged():
            return self._has_same_kinds_of_number()
        changes = watch.changes()
        if watch.changed_arrays() or not watch.has_same_facts() or not all(map(self._is_swap, changes)):
            return False
        swaps = {id(change.old): change.new for change in changes}
        self._held = [swaps.get(id(tensor), tensor) for tensor in self._held]
        watch.accept(swaps)
        return list(map(signature, self._held)) == self._signatures and self._has_same_kinds_of_number()

    def _is_swap(self, change: Change) -> bool:
        old, new = change.old, change.new
        if not (isinstance(old, Tensor) and isinstance(new, Tensor)) or old.requires_grad or new.requires_grad:
            return False
        # Of a tensor that lies in two places, the graph does not tell which it was read from.
        return signature(old) == signature(new) and self.watch.count(old) == 1

    def _has_same_kinds_of_number(self) -> bool:
        return all(_number_type(getattr(self.agent, name)) == kept.dtype for name, kept in self._numbers.items())


class _Attempt:
    """One trace, in which the numbers that are not `frozen` are tensors. `frozen=None` freezes them all."""

    def __init__(
        self, agent: Agent, function: Function, arguments: Sequence[Tensor], frozen: Collection[str] | None
    ) -> None:
        self._frozen, self._settings, self._is_busy = frozen, agent.settings().keys(), False
        self.backup = Backup(agent)
        self.numbers: dict[str, np.ndarray] = {}
        self.numbers_read: dict[str, None] = {}
        self.stores: list[tuple[Holder, Any]] = []
        self._tensors: dict[str, Tensor] = {}

        def with_stored_tensors(*tensors: Tensor) -> list[Tensor]:
            with self._spying_on(agent):
                results = function(*tensors)
            return [*results, *self._stored_tensors()]

        try:
            self.graph = inductor.trace(with_stored_tensors, arguments)
        finally:
            self.backup.restore()

    @contextlib.contextmanager
    def _spying_on(self, agent: Agent) -> Iterator[None]:
        kind = type(agent)

        def read(_: Agent, name: str) -> Any:
            return kind.__getattribute__(agent, name) if self._is_busy or name.startswith("__") else self._read(name)

        def write(_: Agent, name: str, value: Any) -> None:
            with self._bookkeeping():
                if name != "task":
                    if not isinstance(value, Tensor) or _number_type(getattr(agent, name, None)):
                        raise NotCompilableError(_drops(f"an assignment to self.{name}"))
                    self.backup.add(name)
                kind.__setattr__(agent, name, value)

        spy = type(kind.__name__, (kind,), {"__getattribute__": read, "__setattr__": write})
        object.__setattr__(agent, "__class__", spy)
        try:
            yield
        finally:
            object.__setattr__(agent, "__class__", kind)

    @contextlib.contextmanager
    def _bookkeeping(self) -> Iterator[None]:
        self._is_busy = True
        try:
            with inductor.untraced():
                yield
        finally:
            self._is_busy = False

    def _read(self, name: str) -> Any:
        agent = self.backup.agent
        with self._bookkeeping():
            member = inspect.getattr_static(agent, name, None)
            if isinstance(member, EnvReading):
                raise NotCompilableError(f"a trace would freeze self.{name}. Store it in a column of the replay")
            value = member.fget(agent) if isinstance(member, Reading) else member
            dtype = _number_type(value)
            # The task and whole-number settings give shapes and indices, and the library sets the task itself.
            if dtype and name != "task" and not (dtype == np.int64 and name in self._settings):
                self.numbers_read[name] = None
                if self._frozen is not None and name not in self._frozen and name not in self.numbers:
                    self.numbers[name] = np.array(value, dtype)
                    self._tensors[name] = torch.from_numpy(self.numbers[name])
            if name != "task" and name not in self.numbers:
                self.backup.add(name)
        if name in self.numbers:
            return self._tensors[name].clone()  # `x *= 2` must not reach the next reader
        value = value if isinstance(member, Reading) else object.__getattribute__(agent, name)
        return value.replaced if isinstance(value, StandIn) else value

    def _stored_tensors(self) -> list[Tensor]:
        with self._bookkeeping():
            backup, changes = self.backup, self.backup.changes()
            if called := backup.globals_used & {"print", "breakpoint"}:
                raise NotCompilableError(_drops(f"a call of {min(called)}()"))
            if drawn := backup.drawn_from():
                raise NotCompilableError(f"a trace would freeze its draws from {drawn[0]}, so use torch.rand instead")
            plain = [change.name for change in changes if not _is_stored_tensor(change)] + backup.changed_arrays()
            trained = set(backup.agent.learner.parameters)  # type: ignore[attr-defined]
            plain += [f"{label}.grad" for label, tensor in backup.given_gradients() if tensor not in trained]
            if plain:
                raise NotCompilableError(_drops(f"a change to {plain[0]}"))
        self.stores = [(change.holder, change.key) for change in changes]
        return [change.new for change in changes]


def _best_attempt(agent: Agent, function: Function, arguments: Sequence[Tensor]) -> _Attempt:
    """With as few numbers frozen as will trace. `math.log(self.tau)` and `if self.tau > 0` need a plain one."""
    with contextlib.suppress(Exception):
        return _Attempt(agent, function, arguments, frozen=())
    try:
        attempt = _Attempt(agent, function, arguments, frozen=None)
    except NotCompilableError:
        raise
    except Exception as error:
        raise NotCompilableError(_explain(error)) from error
    frozen = set(attempt.numbers_read)
    for name in attempt.numbers_read:
        try:
            attempt = _Attempt(agent, function, arguments, frozen - {name})
            frozen.remove(name)
        except Exception as error:
            is_count = name not in vars(agent) and isinstance(getattr(type(agent), name), Reading)
            if is_count or name == "progress" or name in agent.follow_schedules():
                raise NotCompilableError(
                    f"{_place(error)} needs self.{name} as a plain number, which changes as it trains. "
                    "Keep it to arithmetic, or work the number out in learn and keep it on self"
                ) from error
    return attempt


def _number_type(value: object) -> type | None:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return np.int64 if is_whole else np.float64 if isinstance(value, float | np.floating) else None


def _is_stored_tensor(change: Change) -> bool:
    has_its_place = isinstance(change.holder.owner, dict) or change.key in change.holder.held
    return isinstance(change.new, Tensor) and has_its_place and not _number_type(change.old)


def _drops(effect: str) -> str:
    return f"a trace of its loss or network would drop {effect}. Do that in setup or learn, or store a tensor"


def _explain(error: Exception) -> str:
    if isinstance(error, inductor.PlainValueError) or "_local_scalar_dense" in str(error):
        return f"{_place(error)} needs a tensor's value in Python. Stay with tensors, as in torch.where for an if"
    return f"{_place(error)} cannot be traced ({type(error).__name__}: {next(iter(str(error).splitlines()), '')[:120]})"


def _place(error: Exception) -> str:
    """The innermost line of the user's own."""
    frames = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True)
    own = [line for (frame, _), line in frames if not is_library_module(frame.f_globals.get("__name__", "__main__"))]
    if not own:
        return "its update"
    return f"`{own[-1].line}` in its {own[-1].name}" if own[-1].line else f"line {own[-1].lineno} of its {own[-1].name}"

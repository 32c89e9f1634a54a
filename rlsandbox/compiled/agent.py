"""An agent as a compiled loop holds it: its NumPy methods laid out, and its traced methods' programs within reach."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from rlsandbox.agents.base import Agent
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.slots import Slots
from rlsandbox.compiled.watch import Watch
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.core.inventory import Inventory, Place
from rlsandbox.core.traced import Traced, traced_names

if TYPE_CHECKING:
    from rlsandbox.compiled.tensors.calls import CompiledMethods

SCHEDULE = np.dtype([("address", "i8"), ("start", "f8"), ("end", "f8"), ("fraction", "f8"), ("geometric", "i8")])
_LARGEST_WATCHED_GLOBAL = 2**16


class CompiledAgent:
    def __init__(self, agent: Agent, methods: "CompiledMethods | None", *called: str) -> None:
        """`called` are the methods that the loop calls."""
        counts = np.array([task.actions.n for task in agent.spaces], np.int64)  # type: ignore[attr-defined]
        self.agent, self.masks = agent, np.ones((len(counts), counts.max()), bool)
        """What is legal in each task now."""
        self.on_eager_call: Callable[[], None] = lambda: None
        self.python_has_raised = False
        substitutes: dict[str, Any] = {"_legal_now": self.masks, "_action_counts": counts}
        substitutes |= {"n_actions": property(_n_actions)} if len(counts) > 1 else {}
        if len({getattr(encoder, "shape", None) for encoder in agent.encoders}) > 1:
            substitutes["state_shape"] = NotImplemented
        if inspect.getattr_static(agent, "action_mask") is Agent.action_mask:
            substitutes["action_mask"] = property(_action_mask)
        self._calls = None
        if methods:
            from rlsandbox.compiled.program_calls import ProgramCalls

            names = [name for name in traced_names(type(agent)) if isinstance(getattr(type(agent), name), Traced)]
            self._calls = ProgramCalls(methods, sorted(names), len(counts))
            substitutes |= self._calls.substitutes()
        self.layout = Layout.of(agent, *called, substitutes=substitutes, keeps_arrays=methods is not None)
        self.slots = Slots(self.layout, agent)
        if self._calls:
            self._calls.connect(self.slots, self._around_python)
        self._watch = self._new_watch()

    def holds(self) -> bool:
        """Whether it still stands for the agent, after Python has run."""
        layouts = ((each.layout, each.owner) for each in self.slots.with_parts())
        flags = (getattr(owner, name) == old for layout, owner in layouts for name, old in layout.constants.items())
        return self._watch.is_unchanged() and all(flags)

    def schedules(self) -> np.ndarray:
        numbers, rows = self.slots.numbers(), []
        for name, plan in self.agent.follow_schedules().items():
            place = Place(name, self.agent, name)
            if address := self._calls.address_of(place) if self._calls else numbers.get((id(self.agent), name)):
                rows.append((address, plan.start, plan.end, plan.fraction, plan.geometric))
        return np.array(rows, SCHEDULE)

    @contextlib.contextmanager
    def loaded(self) -> Iterator[None]:
        """For a block in which compiled code runs."""
        self._load()
        try:
            yield
        finally:
            if not self.python_has_raised:
                self._save()
            if not self._calls and self.layout.assigned & {*self.layout.arrays, *self.layout.generators}:
                self._watch = self._watch if self._watch.is_unchanged() else self._new_watch()

    def _load(self) -> None:
        self.python_has_raised = False
        self.slots.load()
        if self._calls:
            self._calls.load()

    def _save(self) -> None:
        self.slots.save()
        if self._calls:
            self._calls.save()

    def _around_python(self, call: Callable[[], None]) -> None:
        assert self._calls
        self._save()
        self.agent.follow_schedules()
        self.python_has_raised, self._calls.methods.has_run_eagerly = True, False
        call()
        if self._calls.methods.has_run_eagerly:
            if not self.holds():
                raise EnginesDisagreeError("a traced method has replaced something that the compiled loop was using")
            self.on_eager_call()
        self._load()

    def _new_watch(self) -> Watch:
        """Numba freezes a global array, so the contents of those count too."""
        inventory = Inventory({"self": self.agent}, self.layout.reads(with_code=True))
        laid_out = set(map(id, self.slots.arrays()))
        others = [array for _, array in inventory.arrays if id(array) not in laid_out]
        return Watch(inventory, [array for array in others if array.nbytes <= _LARGEST_WATCHED_GLOBAL])


def _n_actions(self: Any) -> Any:
    return self._action_counts[self.task]


def _action_mask(self: Any) -> Any:
    return self._legal_now[self.task, : self.n_actions].copy()

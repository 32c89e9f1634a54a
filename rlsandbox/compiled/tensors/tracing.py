"""Runs a method once under a recorder, and puts everything back. Nothing that it does is frozen or dropped in silence.

What it read of its owner is an input of the graph, or else a fact that the trace holds only for. What it assigned is
an output. Any other effect is refused.
"""

import contextlib
import ctypes
import inspect
import sys
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsandbox.agents.readings import EnvReading
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.tensors.graph import Buffer, Node, Operand, Ref
from rlsandbox.compiled.tensors.memory import Regions, bounds_of
from rlsandbox.compiled.tensors.numbers import DTYPES, Number, values_kept_from_python
from rlsandbox.compiled.tensors.program import Program
from rlsandbox.compiled.tensors.recording import OUTSIDE, Recorder, untraced
from rlsandbox.compiled.tensors.traces import FirstStep, Store, Trace, holders_in, roots_of
from rlsandbox.compiled.tensors.trees import Flattened, rebuilt
from rlsandbox.core.definitions import is_library_module
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.inventory import ABSENT, NUMBERS, PLAIN, Inventory, Place, number_kind, tensor_signature
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.spying import spying
from rlsandbox.core.traced import Traced, run_by

_LARGEST_FROZEN_ARRAY = 2**16
"""In bytes. It is compared before each call."""


class SideEffectError(NotCompilableError):
    """This call changes something in Python. A later one may not, if this one only creates what it needs."""


class _CreatesState(Exception):
    pass


def trace(method: Traced, owner: object, call: Flattened) -> Trace | FirstStep:
    """Raises NotCompilableError, whatever goes wrong."""
    for settings_are_plain in (False, True):  # a tensor is not taken wherever a float is
        try:
            return (tracer := _Tracer(method, owner, call, settings_are_plain)).trace()
        except _CreatesState:
            inventory = Inventory(roots_of(method, owner, call), tracer.reads, gradients=False)
            return FirstStep(dict(tracer.reads), inventory.facts)
        except Exception as error:
            failure = error
        if isinstance(failure, NotCompilableError):
            break
    kind = type(failure) if isinstance(failure, NotCompilableError) else NotCompilableError
    cause = next(iter(str(failure).splitlines()), "")
    reason = cause if kind is type(failure) else f"cannot be traced ({type(failure).__name__}: {cause[:120]})"
    raise kind(f"{_place_of(failure, method)} {reason}") from failure


class _Tracer:
    def __init__(self, method: Traced, owner: object, call: Flattened, settings_are_plain: bool) -> None:
        self.method, self.owner, self.call, self._settings_are_plain = method, owner, call, settings_are_plain
        self.reads: dict[type, set[str]] = defaultdict(set, {type(owner): {method.__name__}})
        self.uses_gradients = False
        self._whole = Inventory(roots_of(method, owner, call))
        shared = [bounds_of(array) for _, array in self._whole.arrays]
        self.recorder = Recorder(lambda address: any(start <= address < end for start, end in shared))
        self._numbers: dict[tuple[int, Any], tuple[Buffer, Any]] = {}
        """By the holder's id and the key: the input, and what the method gets to see."""
        self._assigned: dict[tuple[int, Any], Any] = {}
        self._outputs: list[tuple[Buffer, Any]] = []
        self._given_away: set[Ref] = set()

    def trace(self) -> Trace:
        before = Snapshot(self._whole, copies=lambda array: not array.flags.owndata)
        inputs = list(map(self._input_for, self.call.leaves))
        try:
            result, assigned_numbers, assigned_values = self._run(before, [value for _, value in inputs])
        finally:
            self.recorder.undo()
            before.restore()
        self.uses_gradients |= self.recorder.ran_backward or any(place.key == "grad" for place, _ in assigned_values)
        inventory = Inventory(roots_of(self.method, self.owner, self.call), self.reads, gradients=self.uses_gradients)
        returned = Flattened(result)
        if returned.objects:
            raise NotCompilableError(f"returns {_described(returned.objects[0])}. Return detached tensors and numbers")
        for leaf in returned.leaves:
            self._add_output(leaf, "returns")
        holders = {id(holder): number for number, holder in enumerate(holders_in(inventory))}
        stores = [self._store(place, new, holders) for place, new in assigned_values]
        numbers = [self._number_input(place)[0] for place in inventory.numbers]
        stored_numbers = self._store_numbers(inventory, assigned_numbers)
        regions = Regions(inventory)
        buffers, used = self._resolve_addresses(regions)
        arguments = [buffer for buffer, _ in inputs]
        table = [*buffers, *arguments, *numbers, *(buffer for buffer, _ in self._outputs)]
        program = Program(self.recorder.graph, table, self.recorder.constants)
        return Trace(
            program,
            dict(self.reads),
            self.uses_gradients,
            inventory.facts,
            regions.layout,
            frozen := _frozen_arrays(inventory, regions, used),
            digest(self._plain_facts(), self.recorder.guarded, frozen),
            [number for number, buffer in enumerate(buffers) if buffer in program.written],
            [number for number, buffer in enumerate(arguments) if buffer in program.written],
            stored_numbers,
            stores,
            [kind for _, kind in self._outputs],
            returned.signature,
        )

    def _plain_facts(self) -> str:
        """Without the gradients, which a resumed run has lost."""
        inventory = Inventory(roots_of(self.method, self.owner, self.call), self.reads, gradients=False)
        return repr([fact for fact in inventory.facts if isinstance(fact, str | int | tuple)])

    # Running it

    def _run(self, before: Snapshot, leaves: list[Any]) -> tuple[Any, dict[Any, Any], list[tuple[Place, Any]]]:
        """Returns its result with what it assigned in its arguments, and the numbers and the rest that it assigned."""
        arguments, *keywords = given = rebuilt(self.call.signature, iter(leaves), iter(self.call.objects))
        containers = [(each, each.copy()) for each in Flattened(given).containers]
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.enter_context(_read_only([array for _, array in self._whole.arrays if array.flags.owndata]))
            for group in (group for optimizer in self._whole.optimizers for group in optimizer.param_groups):
                stack.enter_context(self._with_numbers_in(group))
            stack.enter_context(values_kept_from_python(self.recorder, lambda: setattr(self, "uses_gradients", True)))
            stack.enter_context(spying(self._whole.objects, self._on_read, self._on_write))
            stack.enter_context(run_by(None))
            with self.recorder:
                result = self.method.__wrapped__(self.owner, *arguments, **keywords[0] if keywords else {})
        self.recorder.require_same_generator()
        if self.recorder.refusal:
            raise self.recorder.refusal
        if drawn := before.drawn_from():
            raise NotCompilableError(f"draws from {drawn[0]}, which a trace would freeze. Use torch.rand and its kin")
        return (result, _assignments_in(containers)), *self._assignments(before)

    def _input_for(self, leaf: Any) -> tuple[Buffer, Tensor]:
        """A copy, so that no two inputs and no part of the owner share memory in the trace."""
        if isinstance(leaf, float):
            return self._new_number(leaf)
        given = torch.from_numpy(leaf) if isinstance(leaf, np.ndarray) else leaf
        self.recorder.ref(given)
        start, end = bounds_of(given)
        memory = torch.empty(1 + (end - start) // given.element_size(), dtype=given.dtype)
        ctypes.memmove(memory.data_ptr(), start, end - start)
        return self.recorder.add_input(memory), memory.as_strided(given.shape, given.stride())

    def _new_number(self, value: Any) -> tuple[Buffer, Any]:
        with untraced():
            tensor = torch.tensor(number_kind(value)(value), dtype=DTYPES[number_kind(value)])
            return self.recorder.add_input(tensor, is_number=True), tensor.as_subclass(Number)

    def _number_input(self, place: Place, value: Any = None) -> tuple[Buffer, Any]:
        if (key := (id(place.holder), place.key)) not in self._numbers:
            self._numbers[key] = self._new_number(place.get() if value is None else value)
        return self._numbers[key]

    def _on_read(self, holder: Any, name: str, value: Any) -> Any:
        if name.startswith("__"):
            if name == "__dict__" and not _is_called_by_library():
                raise self.recorder.refuse("reads vars(self), so that a trace cannot tell what it uses")
            return value
        self.reads[type(holder)].add(name)
        member = inspect.getattr_static(holder, name, None)
        if isinstance(member, EnvReading):
            raise self.recorder.refuse(f"reads self.{name}, which a trace would freeze. Pass it as an argument")
        is_held = member is value or inspect.ismemberdescriptor(member)
        if not (isinstance(value, NUMBERS) and is_held) or (id(holder), name) in self._assigned:
            return value
        _, number = self._number_input(Place(name, holder, name), value)
        if self._stays_plain(holder, name, value):
            self.recorder.guard(number)
            return value
        return number

    def _stays_plain(self, holder: Any, name: str, value: Any) -> bool:
        """A flag, the task and a whole-number setting give branches, indices and shapes."""
        own = getattr(holder, "__dict__", {})
        is_constant = name in own.get("_setting_names", ()) and name not in own["_schedules"]
        return (
            number_kind(value) is bool
            or name == "task"
            or (is_constant and (self._settings_are_plain or number_kind(value) is int))
        )

    def _on_write(self, holder: Any, name: str) -> None:
        self.reads[type(holder)].add(name)
        self._assigned[id(holder), name] = holder

    @contextlib.contextmanager
    def _with_numbers_in(self, group: dict[str, Any]) -> Iterator[None]:
        """An optimizer's group. Its step is traced as PyTorch writes it for one tensor at a time."""
        original = dict(group)
        shown = {key: self._number_input(Place(key, group, key))[1] for key in group if isinstance(group[key], float)}
        shown |= {key: False for key in ("fused", "foreach") if key in group}
        group.update(shown)
        try:
            yield
        finally:
            for key, value in shown.items():
                if group.get(key) is value:
                    group[key] = original[key]
                else:
                    self._assigned[id(group), key] = group

    # What it changed

    def _assignments(self, before: Snapshot) -> tuple[dict[Any, Any], list[tuple[Place, Any]]]:
        if changed := before.moved_tensors() + before.changed_arrays():
            raise SideEffectError(f"gives {changed[0]} other memory or other properties, which a trace would drop")
        places, resized = [place for place, _ in before.changed_places()], before.resized_containers()
        if any(container is optimizer.state for _, container, _ in resized for optimizer in self._whole.optimizers):
            raise _CreatesState
        for label, container, old in resized:
            if not isinstance(container, dict) or old.keys() - container.keys():
                raise _dropped(label)
            places += [Place(f"{label}.{key}", container, key) for key in container if key not in old]
        numbers, tensors = {}, []
        for (_, key), holder in self._assigned.items():
            if isinstance(value := Place(key, holder, key).get(), (Number, *NUMBERS)):
                numbers[id(holder), key] = value
                places = [each for each in places if (each.key, id(each.holder)) not in _spellings(holder, key)]
        for place in places:
            new = place.get()
            if isinstance(new, Number) or not isinstance(new, (Tensor, *PLAIN)):
                raise _dropped(place.label)
            tensors.append((place, new))
        return numbers, tensors

    def _add_output(self, value: Any, verb: str) -> int:
        if isinstance(value, np.ndarray):
            raise NotCompilableError(f"{verb} a NumPy array. Stay with tensors")
        if isinstance(value, Number | float):
            kind = value.kind if isinstance(value, Number) else float
            out = Ref(Buffer(8, is_temporary=False), 0, (), (), DTYPES[kind])
            self.recorder.graph.add("copy", out, self._operand(value, kind))
            self._outputs.append((out.buffer, kind))
        else:
            source, like = self._given_out(value, verb), torch.empty_like(value)
            out = source._replace(buffer=Buffer(like.nbytes, is_temporary=False), offset=0, strides=like.stride())
            self.recorder.graph.add("copy", out, source)
            self._outputs.append((out.buffer, tensor_signature(like)))
        return len(self._outputs) - 1

    def _given_out(self, tensor: Tensor, verb: str) -> Ref:
        """The caller gets a copy of it, so no one else may have the original."""
        ref = self.recorder.ref(tensor)
        if tensor.requires_grad and (tensor.is_leaf or not self.recorder.ran_backward):
            raise NotCompilableError(f"{verb} {_described(tensor)}. Detach it")
        if not ref.buffer.is_temporary or ref in self._given_away:
            raise NotCompilableError(f"{verb} a tensor that is held elsewhere too. Clone it")
        self._given_away.add(ref)
        return ref

    def _store(self, place: Place, new: Any, holders: dict[int, int]) -> Store:
        if id(place.holder) not in holders:
            raise _dropped(place.label)
        old, holder, verb = place.get(), holders[id(place.holder)], f"assigns to {place.label}"
        if not isinstance(new, Tensor):
            return Store(holder, place.key, value=new)
        is_alike = isinstance(old, Tensor) and (old.dtype, old.shape) == (new.dtype, new.shape)
        if is_alike and not old.requires_grad and old.stride() == torch.empty_like(new).stride():
            self.recorder.graph.add("copy", self.recorder.ref(old), self._given_out(new, verb))
            return Store(holder, place.key, is_in_place=True)
        return Store(holder, place.key, self._add_output(new, verb))

    def _store_numbers(self, inventory: Inventory, assigned: dict[Any, Any]) -> list[int]:
        """All are read before any is written, as one may go where another came from."""
        graph, places = self.recorder.graph, {(id(each.holder), each.key): each for each in inventory.numbers}
        staged = []
        for key, value in assigned.items():
            kind = value.kind if isinstance(value, Number) else number_kind(value)
            if key not in places or number_kind(places[key].get()) is not kind:
                raise _dropped(f"self.{key[1]}")
            target = Ref(self._numbers[key][0], 0, (), (), DTYPES[kind])
            staged.append((target, graph.apply("copy", self._operand(value, kind))))
        for target, value in staged:
            graph.add("copy", target, value)
        return [number for number, key in enumerate(places) if key in assigned]

    def _operand(self, value: Any, kind: type) -> Operand:
        return self.recorder.graph.cast(self.recorder.ref(value) if isinstance(value, Number) else value, DTYPES[kind])

    def _resolve_addresses(self, regions: Regions) -> tuple[list[Buffer], set[int]]:
        """Turns each address into an offset in a region. Returns a buffer for each region, and those that are used."""
        buffers, used = [Buffer(size, is_temporary=False) for size in regions.sizes], set[int]()

        def resolved(ref: Any) -> Any:
            if not isinstance(ref, Ref) or ref.buffer is not OUTSIDE:
                return ref
            if not ref.size:
                return ref._replace(buffer=Buffer(0), offset=0)
            if (found := regions.find(ref.offset, ref.extent)) is None:
                raise NotCompilableError("uses a tensor that cannot be reached from self. Keep it there")
            used.add(found[0])
            return ref._replace(buffer=buffers[found[0]], offset=found[1])

        graph = self.recorder.graph
        graph.nodes = [
            Node(node.op, tuple(map(resolved, node.outputs)), tuple(map(resolved, node.inputs)), node.option)
            for node in graph.nodes
        ]
        return buffers, used


def _frozen_arrays(inventory: Inventory, regions: Regions, used: set[int]) -> dict[int, bytes]:
    """Those that the method read without making a tensor on their memory."""
    frozen = {}
    for number, (label, array) in enumerate(inventory.arrays):
        place = regions.layout[len(inventory.tensors) + number]
        if place and place[0] not in used:
            if array.nbytes > _LARGEST_FROZEN_ARRAY:
                raise NotCompilableError(f"reads the array {label}. Index it as torch.from_numpy({label})")
            frozen[number] = array.tobytes()
    return frozen


def _assignments_in(containers: list[tuple[Any, Any]]) -> list[tuple[int, Any, Any]]:
    """As in `batch.errors = ...`: the number of an argument's container, a key, and the new value."""
    found = []
    for number, (now, old) in enumerate(containers):
        now, old = (dict(each if isinstance(each, dict) else enumerate(each)) for each in (now, old))
        if old.keys() - now.keys() or (len(now) > len(old) and isinstance(containers[number][0], list)):
            raise _dropped("an argument")
        found += [(number, key, value) for key, value in now.items() if old.get(key, ABSENT) is not value]
    return found


@contextlib.contextmanager
def _read_only(arrays: list[np.ndarray]) -> Iterator[None]:
    """So that none has to be copied. A write raises, and the method then runs eagerly."""
    locked = [array for array in arrays if array.flags.writeable]
    for array in locked:
        array.flags.writeable = False
    try:
        yield
    finally:
        for array in locked:
            array.flags.writeable = True


def _spellings(holder: Any, key: str) -> set[tuple[str, int]]:
    """An attribute is also an entry of its object's dict."""
    return {(key, id(holder)), (key, id(getattr(holder, "__dict__", holder)))}


def _dropped(label: str) -> SideEffectError:
    return SideEffectError(f"changes {label}, which a trace would drop. Keep a number or a tensor on self instead")


def _described(value: object) -> str:
    return "a tensor that needs gradients" if isinstance(value, Tensor) else f"a {type(value).__name__}"


def _is_called_by_library() -> bool:
    """For a spy's callback, which lies two frames below the code that it reports on."""
    return is_library_module(sys._getframe(3).f_globals.get("__name__", "__main__"))


def _place_of(error: Exception, method: Traced) -> str:
    """The innermost line of the user's own, or else the innermost layer."""
    frames = list(zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True))
    own = [line for (frame, _), line in frames if not is_library_module(frame.f_globals.get("__name__", "__main__"))]
    if not own:
        layers = [each for (frame, _), _ in frames if isinstance(each := frame.f_locals.get("self"), torch.nn.Module)]
        return f"its {type(layers[-1]).__name__}" if layers else f"code under its {method.__name__.strip('_')}"
    return f"`{own[-1].line}` in its {own[-1].name}" if own[-1].line else f"line {own[-1].lineno} of its {own[-1].name}"

"""Decides at each call of a traced method whether to run a program, to trace anew or to run eagerly."""

import contextlib
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from rlsandbox.compiled.audits import NotCompilableError, first_difference, outcome_of
from rlsandbox.compiled.tensors.binding import NOT_RUN, Binding, OwnTensors
from rlsandbox.compiled.tensors.memory import Regions, bounds_of
from rlsandbox.compiled.tensors.tracing import CreatesStateError, SideEffectError, Trace, roots_of, trace
from rlsandbox.compiled.tensors.trees import Flattened
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.traced import Traced, run_by

MAX_MISMATCHES = 3
"""Rounding can tip an argmax or a ReLU, and so move one result far. A fault shows in this many calls in a row."""
MAX_VARIANTS = 16
"""Of one method, for one task and one shape of its arguments."""
MAX_SIDE_EFFECTS = 2
SHAPES_COMPILED_AT_ONCE = 2
CALLS_BEFORE_ANOTHER_SHAPE = 20

_NUDGE = 1e-6
_LARGEST_AUDITED_ARRAY = 2**16

_traces: dict[Any, deque[Trace]] = defaultdict(lambda: deque(maxlen=4 * MAX_VARIANTS))
"""All that this process has made, by method, arguments and task. What it holds never changes a result."""


@dataclass
class History:
    """The counts that decide what is compiled. They are checkpointed, so that a resumed run decides alike."""

    why_eager: dict[str, str] = field(default_factory=dict)
    side_effects: dict[str, int] = field(default_factory=dict)
    calls_by_shape: dict[str, dict[str, int]] = field(default_factory=dict)
    variants: dict[str, list[str]] = field(default_factory=dict)

    def is_worth_tracing(self, subject: str, shapes: str) -> bool:
        """Arguments of a new shape at each call would spend all their time in the compiler."""
        calls = self.calls_by_shape.setdefault(subject, {})
        is_early = len(calls) < SHAPES_COMPILED_AT_ONCE
        calls[shapes] = min(calls.get(shapes, CALLS_BEFORE_ANOTHER_SHAPE * is_early) + 1, CALLS_BEFORE_ANOTHER_SHAPE)
        return calls[shapes] == CALLS_BEFORE_ANOTHER_SHAPE


class CompiledMethods:
    """The traced methods of one object. In a `with` block of `at_work`, calls to them come here."""

    def __init__(self, owner: Any, *, is_audited: bool = True) -> None:
        self.owner, self.history = owner, History()
        self.latest: Binding | None = None
        """The one that the latest call ran, if any did."""
        self.has_run_eagerly = False
        """Whether a call has, other than an optimizer's first step."""
        self.own_tensors = OwnTensors()
        self._bindings: dict[Any, list[Binding]] = {}
        self._audited: set[str] = set()
        self._is_audited, self._mismatches = is_audited, defaultdict[str, int](int)

    def at_work(self) -> contextlib.AbstractContextManager[None]:
        return run_by(self)

    def call_for_audits(self) -> None:
        """Each method's next call is held against the reference engine's."""
        self._audited.clear()

    def is_due_for_audit(self, name: str) -> bool:
        return self._is_audited and name not in self._audited

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.history)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self._bindings = History(**state), {}

    def __call__(self, method: Traced, owner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        name, given = method.__name__, (arguments, keywords)
        if owner is not self.owner or name in self.history.why_eager:
            return self._run_eagerly(method, owner, given)
        call = Flattened(given)
        kind = method, call.signature, vars(owner).get("task"), torch.is_grad_enabled()
        bindings = self._bindings.setdefault((kind, *map(id, call.objects)), [])
        try:
            known = (
                each for each in bindings if each.is_current() and not self.own_tensors.claim(each.stored_in_place)
            )
            for binding in itertools.chain(known, self._new_bindings(kind, call)):
                if (result := self._run(binding, method, call, given)) is not NOT_RUN:
                    if not bindings or binding is not bindings[0]:
                        self._put_first(binding, bindings, kind)
                    self.latest = binding
                    return result
            refusal = None
        except NotCompilableError as error:
            refusal = error.with_traceback(None)
        had_run_eagerly = self.has_run_eagerly
        result = self._run_eagerly(method, owner, given)  # first, since a bug is to be raised and not noted
        if isinstance(refusal, CreatesStateError):
            self.has_run_eagerly = had_run_eagerly
        elif refusal:
            count = self.history.side_effects[name] = self.history.side_effects.get(name, 0) + 1
            if count > MAX_SIDE_EFFECTS or not isinstance(refusal, SideEffectError):
                self.history.why_eager[name] = str(refusal)
        return result

    def _run_eagerly(self, method: Traced, owner: Any, given: Any) -> Any:
        self.latest, self.has_run_eagerly = None, True
        return _eagerly(method, owner, given)

    def _new_bindings(self, kind: Any, call: Flattened) -> Iterator[Binding]:
        """Those of the earlier traces that hold for the owner as it is now, and last that of a new one."""
        method, signature, task, _ = kind
        if not self.history.is_worth_tracing(f"{method.__name__} {task}", str(signature)):
            return
        earlier = [each for each in reversed(_traces[kind]) if type(self.owner) in each.reads]
        yield from filter(None, (self._bind(each, method, call) for each in earlier))
        _traces[kind].append(new := trace(method, self.owner, call))
        if binding := self._bind(new, method, call):
            yield binding
        else:  # it has had to copy a tensor that shared its memory
            _traces[kind].append(new := trace(method, self.owner, call))
            yield from filter(None, [self._bind(new, method, call)])
        raise NotCompilableError(f"its {method.__name__} reads something that changes by itself")

    def _bind(self, found: Trace, method: Traced, call: Flattened) -> Binding | None:
        binding = _bound(found, method, self.owner, call)
        if binding and self.own_tensors.claim(binding.stored_in_place):
            binding = _bound(found, method, self.owner, call)
        return binding if binding and binding.is_current() else None

    def _put_first(self, binding: Binding, bindings: list[Binding], kind: Any) -> None:
        if binding in bindings:
            bindings.remove(binding)
        else:
            self._count_variant(binding.trace, kind)
        bindings[:] = [binding, *bindings[:MAX_VARIANTS]]

    def _count_variant(self, found: Trace, kind: Any) -> None:
        method, signature, task, _ = kind
        seen = self.history.variants.setdefault(f"{method.__name__} {task} {signature}", [])
        seen += [found.variant] * (found.variant not in seen)
        if len(seen) > MAX_VARIANTS:
            self.history.why_eager[method.__name__] = (
                f"its {method.__name__.strip('_')} needs a new trace again and again, as it reads a value that keeps "
                "changing. Keep that in a tensor or in a float on self, and use it only in arithmetic"
            )

    def _run(self, binding: Binding, method: Traced, call: Flattened, given: Any) -> Any:
        if _overlaps(binding, call):
            raise NotCompilableError(f"its {method.__name__} is given memory that it also writes to by another name")
        if not self.is_due_for_audit(method.__name__):
            return binding.run(call)
        result, difference = _audit(binding, method, self.owner, call, given)
        if result is not NOT_RUN:
            self._mismatches[method.__name__] = count = self._mismatches[method.__name__] + 1 if difference else 0
            if count == MAX_MISMATCHES:
                raise EnginesDisagreeError(difference)
            self._audited |= set() if difference else {method.__name__}
        return result


def _bound(found: Trace, method: Traced, owner: object, call: Flattened) -> Binding | None:
    inventory = Inventory(roots_of(method, owner, call), found.reads, gradients=found.uses_gradients)
    if inventory.facts != found.facts or (regions := Regions(inventory)).layout != found.layout:
        return None
    if any(inventory.arrays[number][1].tobytes() != old for number, old in found.frozen_arrays.items()):
        return None
    return Binding(found, inventory, regions, call)


def _eagerly(method: Traced, owner: Any, given: Any) -> Any:
    with run_by(None):
        return method(owner, *given[0], **given[1])


def _overlaps(binding: Binding, call: Flattened) -> bool:
    """A trace takes each argument for memory of its own."""
    given = [each for each in call.leaves if type(each) is not float]
    if all(isinstance(each, np.ndarray) for each in given):  # they can hardly lie in a tensor, and are quick to check
        written = [call.leaves[number] for number in binding.trace.written_arguments]
        return any(sum(np.may_share_memory(one, other) for other in given) > 1 for one in written)
    bounds = list(map(bounds_of, given))
    written = [bounds_of(call.leaves[number]) for number in binding.trace.written_arguments]
    return any(_meetings(each, binding.written) for each in bounds) or any(
        _meetings(one, bounds) > 1 for one in written
    )


def _meetings(bounds: tuple[int, int], others: list[tuple[int, int]]) -> int:
    return sum(start < bounds[1] and bounds[0] < end for start, end in others)


def _audit(binding: Binding, method: Traced, owner: Any, call: Flattened, given: Any) -> tuple[Any, str | None]:
    """Runs the program and the method from the same start. The program's outcome stands, whatever they give."""

    def is_copied(array: np.ndarray) -> bool:
        is_given = any(array is leaf for leaf in call.leaves)
        return is_given or array.nbytes <= _LARGEST_AUDITED_ARRAY or _meetings(bounds_of(array), binding.written) > 0

    def snapshot() -> Snapshot:
        return Snapshot(Inventory(roots_of(method, owner, call) | {"argument": given}, binding.trace.reads), is_copied)

    def reference(nudge: float = 0.0) -> dict[str, Any]:
        before.restore()
        noise = torch.Generator().manual_seed(0)
        for _, tensor in before.inventory.tensors if nudge else ():
            if tensor.is_floating_point() and tensor.dim() and tensor.is_contiguous():
                tensor.data.mul_(1 + nudge * torch.randn(tensor.shape, generator=noise))
        return outcome_of(Flattened(_eagerly(method, owner, given)).leaves, snapshot())

    before = snapshot()
    if (result := binding.run(call)) is NOT_RUN:
        return result, None
    actual = outcome_of(Flattened(result).leaves, after := snapshot())
    try:
        expected = reference()
        # Where much cancels, rounding counts for more. Moving the weights by their last bits shows how much.
        return result, first_difference(actual, expected, expected) and first_difference(
            actual, expected, reference(_NUDGE)
        )
    except Exception as error:
        raise EnginesDisagreeError(f"Python raises {type(error).__name__} where compiled code does not") from error
    finally:
        after.restore()

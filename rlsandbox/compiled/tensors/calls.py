"""Decides at each call of a traced method whether to run a program, to trace anew or to run eagerly."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import torch

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.tensors.auditing import audited_call, eagerly
from rlsandbox.compiled.tensors.binding import NOT_RUN, Binding, OwnTensors, bound, inventory_for
from rlsandbox.compiled.tensors.traces import FirstStep, Trace
from rlsandbox.compiled.tensors.tracing import SideEffectError, trace
from rlsandbox.compiled.tensors.trees import Flattened
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.traced import Traced, run_by, traced_names

T = TypeVar("T")

MAX_MISMATCHES = 3
"""Rounding can tip an argmax or a ReLU, and so move one result far. A fault shows in this many calls in a row."""
MAX_VARIANTS = 16
"""Of one method, for one task and one shape of its arguments."""
MAX_SIDE_EFFECTS = 2
SHAPES_COMPILED_AT_ONCE = 2
CALLS_BEFORE_ANOTHER_SHAPE = 20

_traces: dict[Any, deque[Trace | FirstStep]] = defaultdict(lambda: deque(maxlen=4 * MAX_VARIANTS))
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

    def __init__(self, owner: Any, *, is_known: bool = False) -> None:
        """With `is_known`, a trace that has passed an audit for another owner needs none at its first call here."""
        self.owner, self.history = owner, History()
        self.latest: Binding | None = None
        """The one that the latest call ran, if any did."""
        self.has_run_eagerly = False
        """Whether a call has, other than an optimizer's first step."""
        self._own_tensors = OwnTensors()
        self._bindings: dict[Any, list[Binding]] = defaultdict(list)
        self._audited: set[str] = traced_names(type(owner)) if is_known else set()
        self._is_audited, self._mismatches = True, defaultdict[str, int](int)
        self._allows_effects = True

    def at_work(self) -> contextlib.AbstractContextManager[None]:
        return run_by(self)

    @contextlib.contextmanager
    def without_audits(self) -> Iterator[None]:
        was_audited, self._is_audited = self._is_audited, False
        try:
            yield
        finally:
            self._is_audited = was_audited

    def try_without_effects(self, work: Callable[[], T]) -> T | None:
        """None as soon as `work` calls a traced method that is not known to leave the owner as it is."""
        self._allows_effects = False
        try:
            with self.at_work():
                return work()
        except NotCompilableError:
            return None
        finally:
            self._allows_effects = True

    def holds(self, binding: Binding) -> bool:
        if not (binding.watch.is_unchanged() and binding.read_numbers()):
            return False
        own = self._own_tensors
        return not binding.stored_in_place or own.are_unshared() or not own.claim(binding.stored_in_place)

    def call_for_audits(self) -> None:
        """Each method's next call is held against the reference engine's."""
        self._audited.clear()

    def is_due_for_audit(self, name: str) -> bool:
        return self._is_audited and name not in self._audited

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.history)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self._bindings = History(**state), defaultdict(list)

    def __call__(self, method: Traced, owner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        name, given = method.__name__, (arguments, keywords)
        if owner is not self.owner or name in self.history.why_eager:
            return self._run_eagerly(method, owner, given)
        call = Flattened.of_call(arguments, keywords)
        kind = method, call.signature, vars(owner).get("task"), torch.is_grad_enabled()
        bindings = self._bindings[(kind, *map(id, call.objects)) if call.objects else kind]
        try:
            for binding in bindings:
                if self.holds(binding) and (result := self._run(binding, method, call, given)) is not NOT_RUN:
                    if binding is not bindings[0]:
                        self._put_first(binding, bindings, kind)
                    return result
            for new in self._new_bindings(kind, call):
                if isinstance(new, FirstStep) and self._allows_effects:
                    self.latest = None
                    return eagerly(method, owner, given)
                if isinstance(new, Binding) and (result := self._run(new, method, call, given, kind)) is not NOT_RUN:
                    self._put_first(new, bindings, kind)
                    return result
            refusal = None
        except NotCompilableError as error:
            refusal = error.with_traceback(None)
        result = self._run_eagerly(method, owner, given)  # first, since a bug is to be raised and not noted
        if refusal:
            count = self.history.side_effects[name] = self.history.side_effects.get(name, 0) + 1
            if count > MAX_SIDE_EFFECTS or not isinstance(refusal, SideEffectError):
                self.history.why_eager[name] = str(refusal)
        return result

    def _run_eagerly(self, method: Traced, owner: Any, given: Any) -> Any:
        if not self._allows_effects:
            raise NotCompilableError(f"its {method.__name__} may change it")
        self.latest, self.has_run_eagerly = None, True
        return eagerly(method, owner, given)

    def _new_bindings(self, kind: Any, call: Flattened) -> Iterator[Binding | FirstStep | None]:
        """For the earlier traces, and then for a new one. Each is None unless it holds for the owner as it is now."""
        method = kind[0]
        if not self._is_worth_tracing(kind):
            return
        inventories: dict[Any, Inventory] = {}  # one can rule out many traces
        for earlier in [each for each in reversed(_traces[kind]) if type(self.owner) in each.reads]:
            key = earlier.uses_gradients, *((holder, frozenset(names)) for holder, names in earlier.reads.items())
            if key not in inventories:
                inventories[key] = inventory_for(earlier, method, self.owner, call)
            if inventories[key].facts == earlier.facts:
                yield self._bind(earlier, inventories[key], method, call)
                inventories.clear()
        for _ in range(2):  # to bind the first may have copied a tensor that shared its memory
            _traces[kind].append(new := trace(method, self.owner, call))
            yield self._bind(new, inventory_for(new, method, self.owner, call), method, call)
        raise NotCompilableError(f"its {method.__name__} reads something that changes by itself")

    def _is_worth_tracing(self, kind: Any) -> bool:
        method, signature, task, _ = kind
        return self.history.is_worth_tracing(f"{method.__name__} {task}", str(signature))

    def _bind(
        self, found: Trace | FirstStep, inventory: Inventory, method: Traced, call: Flattened
    ) -> Binding | FirstStep | None:
        binding = bound(found, inventory, call)
        if isinstance(binding, Binding) and self._own_tensors.claim(binding.stored_in_place):
            binding = bound(found, inventory_for(found, method, self.owner, call), call)
        return binding if not isinstance(binding, Binding) or binding.read_numbers() else None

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
                f"its {method.__name__.strip('_')} needs over {MAX_VARIANTS} traces, as it reads a value that keeps "
                "changing or that differs by task. Keep that in a tensor or a float, and use it only in arithmetic"
            )

    def _run(self, binding: Binding, method: Traced, call: Flattened, given: Any, new_for: Any = None) -> Any:
        """At a binding's first call, `new_for` is the kind of call that its trace is kept under."""
        if binding.overlaps(call):
            raise NotCompilableError(f"its {method.__name__} is given memory that it also writes to by another name")
        if not self._allows_effects and binding.trace.has_effects:
            raise NotCompilableError(f"its {method.__name__} changes it")
        self.latest = binding
        if binding.trace.was_audited and not self.is_due_for_audit(method.__name__):
            return binding.run(call)
        result, difference, before = audited_call(binding, method, self.owner, call, given)
        if difference and new_for and binding.trace.was_audited:
            # It was right for an earlier owner, so a file or the like has changed since.
            before.restore()
            _traces[new_for].remove(binding.trace)
            return NOT_RUN
        if result is not NOT_RUN:
            self._mismatches[method.__name__] = count = self._mismatches[method.__name__] + 1 if difference else 0
            if count == MAX_MISMATCHES:
                raise EnginesDisagreeError(difference)
            if not difference:
                self._audited.add(method.__name__)
            binding.trace.was_audited = not difference
        return result


class RepeatedMethods(CompiledMethods):
    """For an owner that promises few different arguments, and that Python changes nothing but their arrays' contents.

    To watch the owner and to take the arguments apart cost more than a small program does, so a repeat skips both.
    """

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, is_known=True)
        self._repeats: dict[Any, tuple[Binding, Any, object]] = {}

    def __call__(self, method: Traced, owner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        key = method, id(owner), *map(id, arguments)
        if (repeat := self._repeats.get(key)) and not (keywords or self.has_run_eagerly):
            binding, table, _ = repeat
            if binding.read_numbers() and binding.run_on(table):
                return None
        result = super().__call__(method, owner, arguments, keywords)
        if (latest := self.latest) and latest.is_repeatable and latest.trace.was_audited and not keywords:
            self._repeats[key] = latest, latest.copy_of_table(), arguments  # so that no others take their ids
        return result

    def _is_worth_tracing(self, kind: Any) -> bool:
        return True

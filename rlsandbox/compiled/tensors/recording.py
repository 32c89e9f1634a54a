"""Listens to PyTorch as it runs, below autograd, and adds each operation to a graph."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.tensors.decompositions import FOR_EACH, decompositions
from rlsandbox.compiled.tensors.graph import DTYPES, GUARD_FAILED, Buffer, Constant, Graph, Node, Ref
from rlsandbox.compiled.tensors.operations import OPERATIONS, NotLowered

aten = torch.ops.aten

OUTSIDE = Buffer(0, is_temporary=False)
"""All memory that was there before the trace. A ref's offset in it is an address."""

NEEDS_A_VALUE = "needs a tensor's value in Python. Stay with tensors, as in torch.where for an if"
_OF_SHAPES_ALONE = ("arange", "eye", "linspace", "logspace", "tril_indices", "triu_indices")


class Call(NamedTuple):
    """An operation that is left to PyTorch. Its tensors are the node's inputs, in order."""

    op: Any
    arguments: list[Any]
    """The leaves of its arguments and keywords, with `Ref` for each tensor."""
    structure: Any
    results: list[int | None]
    """For each leaf of its result, the node's output to copy it to."""


class Recorder(TorchDispatchMode):
    def __init__(self, is_shared: Callable[[int], bool]) -> None:
        """`is_shared` tells whether an address lies in an array that outlives the trace."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = Graph()
        self.constants: dict[Buffer, bytes] = {}
        self.guarded: list[Any] = []
        """The values that the graph holds only for."""
        self.refusal: NotCompilableError | None = None
        self.ran_backward = False
        self._is_shared = is_shared
        self._buffers: dict[int, tuple[Buffer, Any]] = {}
        self._from_numbers: set[Buffer] = set()
        self._overwritten: dict[tuple[int, int], tuple[bytes, Tensor]] = {}
        self._decomposing = 0
        self._generator = torch.get_rng_state()
        """As the latest draw left it."""

    def ref(self, tensor: Tensor) -> Ref:
        if tensor.layout != torch.strided or not tensor.is_cpu or tensor.is_neg() or tensor.is_conj():
            raise self.refuse("uses a tensor that is not a dense one on the CPU")
        start = tensor.untyped_storage().data_ptr()
        buffer, offset = (self._buffers[start][0], -start) if start in self._buffers else (OUTSIDE, 0)
        return Ref(buffer, tensor.data_ptr() + offset, tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def add_input(self, tensor: Tensor, *, is_number: bool = False) -> Buffer:
        """For a tensor with memory of its own, which each call gives anew."""
        buffer = self._register(tensor, is_temporary=False)
        self._from_numbers |= {buffer} if is_number else set()
        return buffer

    def guard(self, tensor: Tensor) -> None:
        """Python is about to see its value, so the graph holds only for that value."""
        with untraced():
            if (ref := self.ref(tensor)).buffer not in self._from_numbers or ref.size != 1:
                raise self.refuse(NEEDS_A_VALUE)
            value, check = tensor.item(), Graph()
        same = check.apply("eq", ref, Constant.of(value, ref.dtype)) if value == value else check.apply("ne", ref, ref)
        check.require(same, GUARD_FAILED)
        self.graph.guards += check.nodes
        self.guarded.append(value)

    def refuse(self, reason: str) -> NotCompilableError:
        """It is remembered, since the traced code may catch it."""
        self.refusal = self.refusal or NotCompilableError(reason)
        return self.refusal

    def undo(self) -> None:
        for (address, size), (content, _) in reversed(self._overwritten.items()):
            ctypes.memmove(address, content, size)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            if not _is_draw(op) or _is_composite(op):
                return self._record(op, args, kwargs or {})
            self.require_same_generator()
            result, self._generator = self._record(op, args, kwargs or {}), torch.get_rng_state()
            return result

    def require_same_generator(self) -> None:
        if not torch.equal(self._generator, torch.get_rng_state()):
            raise self.refuse("seeds torch's generator or puts it back, which a trace would drop")

    def _record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.ran_backward |= torch._C._current_graph_task_id() != -1
        if op is aten._local_scalar_dense.default:
            if self._decomposing:
                raise NotLowered
            self.guard(args[0])
            return op(*args)
        if op.namespace == "profiler" or op is aten.is_same_size.default:
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return args[0] if self._is_shared(args[0].data_ptr()) else self._constant(args[0])
        if _is_composite(op):  # autograd takes these apart, unless a decomposition calls them beneath it
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if single := FOR_EACH.get(op.overloadpacket.__name__):
            with self:
                results = [
                    single(*(a[i] if isinstance(a, list) else a for a in args), **kwargs) for i in range(len(args[0]))
                ]
            return results if op._schema.returns else None
        if torch.Tag.inplace_view in op.tags or op.is_view:
            if op.overloadpacket in (aten.resize_, aten.resize_as_, aten.set_):
                raise self.refuse("gives a tensor other memory")
            return op(*args, **kwargs)
        if _depends_on_values(op, args, kwargs):
            raise self.refuse("makes a tensor whose shape depends on values. Use torch.where, or multiply by the mask")
        if written := _written_by(op, args, kwargs):
            return self._record_in_place(op, args, kwargs, written)
        return self._record_new(op, args, kwargs)

    def _record_new(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = _tensors_in((args, kwargs))
        result = op(*args, **kwargs)
        results = [each for each in pytree.tree_leaves(result) if each is not None]
        if not all(isinstance(each, Tensor) for each in results):
            raise self.refuse(NEEDS_A_VALUE)
        sources = {each.untyped_storage().data_ptr() for each in given}
        if results and all(each.untyped_storage().data_ptr() in sources - {0} for each in results):
            return result  # a view that does not declare itself
        if op.overloadpacket.__name__ in _OF_SHAPES_ALONE and not given:
            return self._constant(result)
        first_node = len(self.graph.nodes)
        for each in results:
            self._register(each)
        if not (self._lower(op, args, kwargs, result) or self._decompose(op, args, kwargs, result)):
            self._call(op, args, kwargs, result, written=[])
        elif given and all(not each.dim() for each in results) and self._are_from_numbers(given):
            self._from_numbers |= {self.ref(each).buffer for each in results}
            self.graph.guards += self.graph.nodes[first_node:]
            del self.graph.nodes[first_node:]
        return result

    def _record_in_place(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        targets = list(map(self.ref, written))
        for tensor, target in zip(written, targets, strict=True):
            if target.buffer is OUTSIDE and (place := (target.offset, target.extent)) not in self._overwritten:
                self._overwritten[place] = ctypes.string_at(*place), tensor
        if op is aten.copy_.default:
            value = args[1]
        elif functional := _functional_form(op):
            value = self._record_new(functional, args, kwargs)
        else:
            value = None
        result = op(*args, **kwargs)
        if list(map(self.ref, written)) != targets:
            raise self.refuse("gives a tensor other memory")
        self._from_numbers -= {target.buffer for target in targets}
        if value is not None and {value.dtype, targets[0].dtype} <= set(DTYPES):
            source = self.ref(value) if isinstance(value, Tensor) else self.graph.cast(value, targets[0].dtype)
            # Through a buffer between, since the two may overlap.
            self.graph.add("copy", targets[0], self.graph.apply("copy", source))
        else:
            self._call(op, args, kwargs, result, written)
        return result

    def _lower(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> bool:
        lower = OPERATIONS.get(op.overloadpacket.__name__) if op.namespace in ("aten", "prims") else None
        if lower is None or any(each.dtype not in DTYPES for each in _tensors_in((args, kwargs, result))):
            return False
        later = [kwargs.get(each.name, each.default_value) for each in op._schema.arguments[len(args) :]]
        arguments = pytree.tree_map_only(Tensor, self.ref, [*args, *later])
        with self._all_or_nothing():
            lower(self.graph, self.ref(result), *arguments)
            return True
        return False

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> bool:
        if op not in decompositions() or _is_draw(op) or not all(each.numel() for each in _tensors_in(result)):
            return False
        with self._all_or_nothing():
            self._decomposing += 1
            try:
                given = [list(each) if isinstance(each, list) else each for each in args]  # some change their lists
                with self:
                    parts = decompositions()[op](*given, **kwargs)
            except (RuntimeError, IndexError, TypeError, ValueError) as error:  # it takes less than the real one does
                raise NotLowered from error
            finally:
                self._decomposing -= 1
            if parts is NotImplemented:
                raise NotLowered
            # The caller gets the real result, since a view of it may depend on its strides.
            for real, part in zip(pytree.tree_leaves(result), pytree.tree_leaves(parts), strict=True):
                if real is not None:
                    if part is None or part.shape != real.shape or not {part.dtype, real.dtype} <= set(DTYPES):
                        raise NotLowered
                    self.graph.add("copy", self.ref(real), self.ref(part))
            return True
        return False

    def _call(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any, written: list[Tensor]) -> None:
        if self._decomposing:
            raise NotLowered
        leaves, structure = pytree.tree_flatten((tuple(args), kwargs))
        if any(isinstance(leaf, torch._C.Generator | torch._C.ScriptObject) for leaf in leaves):
            raise self.refuse("draws from a generator of its own. Leave generator= out, as each run seeds torch's")
        outputs, places = list(map(self.ref, written)), list[int | None]()
        for each in pytree.tree_leaves(result):
            is_new = each is not None and not any(each is tensor for tensor in written)
            places.append(len(outputs) if is_new else None)
            if is_new:
                self._register(each)
                outputs.append(self.ref(each))
        inputs = tuple(map(self.ref, _tensors_in(leaves)))
        call = Call(op, [Ref if isinstance(leaf, Tensor) else leaf for leaf in leaves], structure, places)
        self.graph.nodes.append(Node("draw" if _is_draw(op) else "call", tuple(outputs), inputs, call))

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        count, refusal = len(self.graph.nodes), self.refusal
        try:
            yield
        except (NotLowered, NotCompilableError):
            del self.graph.nodes[count:]
            self.refusal = refusal

    def _constant(self, given: Tensor) -> Tensor:
        tensor = given.clone()  # it may be a view of an array, which Python goes on to use
        source = Buffer(tensor.untyped_storage().nbytes(), is_temporary=False)
        self.constants[source] = ctypes.string_at(tensor.data_ptr(), source.size)
        self._register(tensor)
        ref, copying = self.ref(tensor), Graph()
        copying.add("copy", ref, ref._replace(buffer=source))
        if not tensor.dim():
            self._from_numbers.add(ref.buffer)
        (self.graph.nodes if tensor.dim() else self.graph.guards).extend(copying.nodes)
        return tensor

    def _register(self, tensor: Tensor, *, is_temporary: bool = True) -> Buffer:
        """The storage is kept, so that no other takes its address. The tensor is not, so that autograd can reuse it."""
        storage = tensor.untyped_storage()
        return self._buffers.setdefault(storage.data_ptr(), (Buffer(storage.nbytes(), is_temporary), storage))[0]

    def _are_from_numbers(self, tensors: list[Tensor]) -> bool:
        return all(self.ref(each).buffer in self._from_numbers for each in tensors)


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """For bookkeeping in the middle of a trace."""
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def _tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, list | tuple | dict):
        return [found for item in (tree.values() if isinstance(tree, dict) else tree) for found in _tensors_in(item)]
    return [tree] if isinstance(tree, Tensor) else []


def _written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """By `_SchemaInfo`, which knows that a batch norm writes to its statistics, though its schema does not say so."""
    if not (info := torch._C._SchemaInfo(op._schema)).is_mutable():
        return []
    named = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    return _tensors_in([value for name, value in named.items() if _tensors_in(value) and info.is_mutable(name)])


def _functional_form(op: Any) -> Any:
    """For `add_`, that is `add`, if it can be lowered."""
    name = op.overloadpacket.__name__
    overloads = getattr(aten, name[:-1], None) if name.endswith("_") and op.namespace == "aten" else None
    if overloads is None or _is_draw(op):
        return None
    wanted = [(each.name, str(each.type)) for each in op._schema.arguments]
    for functional in (getattr(overloads, overload) for overload in overloads.overloads()):
        if [(each.name, str(each.type)) for each in functional._schema.arguments] == wanted:
            return functional if name[:-1] in OPERATIONS or functional in decompositions() else None
    return None


@functools.cache
def _is_composite(op: Any) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return bool(has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"))


def _is_draw(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


def _depends_on_values(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if op is aten.index.Tensor:
        return any(index.dtype in (torch.bool, torch.uint8) for index in _tensors_in(args[1]))
    return torch.Tag.dynamic_output_shape in op.tags and kwargs.get("output_size") is None

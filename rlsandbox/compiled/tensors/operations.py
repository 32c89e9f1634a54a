"""The operations of PyTorch that are lowered, each as a function that adds nodes to a graph.

It gets the graph, the result, and the operation's arguments by position, with a `Ref` for each tensor. PyTorch has
run the operation already, so the arguments are valid. It raises `NotLowered` for any that it leaves to PyTorch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rlsandbox.compiled.tensors.graph import BAD_INDEX, COMPARISONS, Constant, Graph, Operand, Ref
from rlsandbox.compiled.tensors.products import add_product

OPERATIONS: dict[str, Callable[..., None]] = {}

_ANY_DTYPE = {"abs": "abs", "neg": "neg", "mul": "mul", "maximum": "maximum", "minimum": "minimum"}
_ANY_DTYPE |= {f"{kind}_{op}": op for kind in ("bitwise", "logical") for op in ("and", "or", "xor", "not")}
_OF_FLOATS = ("sqrt", "exp", "log", "log1p", "expm1", "tanh", "floor", "ceil")


class NotLowered(Exception):
    pass


def lowers(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(function: Callable[..., None]) -> Callable[..., None]:
        OPERATIONS.update(dict.fromkeys(names, function))
        return function

    return register


# On each element


def _elementwise(op: str, graph: Graph, out: Ref, *operands: Any) -> None:
    if (out.dtype == torch.bool and op not in ("and", "or", "xor", "not")) or (op in _OF_FLOATS and not _is_float(out)):
        raise NotLowered
    graph.add(op, out, *(graph.cast(each, out.dtype) for each in operands))


def _comparison(op: str, graph: Graph, out: Ref, left: Any, right: Any) -> None:
    dtype = torch.result_type(*(_example(each) for each in (left, right)))
    graph.add(op, out, graph.cast(left, dtype), graph.cast(right, dtype))


OPERATIONS |= {name: functools.partial(_elementwise, op) for name, op in _ANY_DTYPE.items()}
OPERATIONS |= {name: functools.partial(_elementwise, name) for name in _OF_FLOATS}
OPERATIONS |= {name: functools.partial(_comparison, name) for name in COMPARISONS}


def _scaled(op: str, graph: Graph, out: Ref, left: Any, right: Any, alpha: float = 1) -> None:
    if alpha != 1:
        right = graph.apply("mul", graph.cast(right, out.dtype), graph.cast(alpha, out.dtype))
    _elementwise(op, graph, out, left, right)


OPERATIONS |= {op: functools.partial(_scaled, op) for op in ("add", "sub")}


@lowers("rsub")
def _rsub(graph: Graph, out: Ref, left: Any, right: Any, alpha: float = 1) -> None:
    _scaled("sub", graph, out, right, left, alpha)


@lowers("div")
def _div(graph: Graph, out: Ref, left: Any, right: Any, rounding_mode: str | None = None) -> None:
    if rounding_mode:
        raise NotLowered
    _elementwise("div", graph, out, left, right)


@lowers("remainder")
def _remainder(graph: Graph, out: Ref, left: Any, right: Any) -> None:
    if out.dtype != torch.int64:
        raise NotLowered
    divisor, zero = graph.cast(right, out.dtype), Constant.of(0, out.dtype)
    graph.require(graph.apply("ne", divisor, zero), BAD_INDEX)
    graph.add("remainder", out, graph.cast(left, out.dtype), divisor)


@lowers("pow")
def _pow(graph: Graph, out: Ref, base: Any, exponent: Any) -> None:
    base = graph.cast(base, out.dtype)
    if exponent in (1, 2, 3) and out.dtype != torch.bool:
        graph.add("copy", out, functools.reduce(functools.partial(graph.apply, "mul"), [base] * int(exponent)))
    elif exponent == 0.5:
        graph.add("sqrt", out, base)
    elif _is_float(out) and out.size == 1:  # it calls the C library for each element
        graph.add("pow", out, base, graph.cast(exponent, out.dtype))
    else:
        raise NotLowered


@lowers("where")
def _where(graph: Graph, out: Ref, condition: Ref, chosen: Any, other: Any) -> None:
    branches = (graph.cast(each, out.dtype) for each in (chosen, other))
    graph.add("where", out, graph.cast(condition, torch.bool), *branches)


@lowers("clamp")
def _clamp(graph: Graph, out: Ref, value: Any, low: Any = None, high: Any = None) -> None:
    if out.dtype == torch.bool:
        raise NotLowered
    value = graph.cast(value, out.dtype)
    for op, bound in (("maximum", low), ("minimum", high)):
        value = value if bound is None else graph.apply(op, value, graph.cast(bound, out.dtype))
    graph.add("copy", out, value)


# New tensors


@lowers("clone", "_to_copy", "lift_fresh_copy", "convert_element_type")
def _copy(graph: Graph, out: Ref, source: Ref, *_: Any) -> None:
    graph.add("copy", out, source)


def _filled(graph: Graph, out: Ref, value: Any) -> None:
    graph.add("copy", out, graph.cast(value, out.dtype))


for _prefix, _value in (("zeros", 0), ("ones", 1), ("empty", 0)):
    for _name in (_prefix, f"{_prefix}_like", f"new_{_prefix}", f"{_prefix}_strided", f"new_{_prefix}_strided"):
        OPERATIONS[_name] = lambda graph, out, *_, value=_value: _filled(graph, out, value)
OPERATIONS["zero"] = OPERATIONS["empty_permuted"] = OPERATIONS["zeros"]
OPERATIONS["scalar_tensor"] = lambda graph, out, value, *_: _filled(graph, out, value)
OPERATIONS["new_full"] = lambda graph, out, _, shape, value, *rest: _filled(graph, out, value)
lowers("full", "full_like", "fill")(lambda graph, out, _, value, *rest: _filled(graph, out, value))


@lowers("cat")
def _cat(graph: Graph, out: Ref, parts: Sequence[Ref], axis: int = 0) -> None:
    axis, start = axis % len(out.shape), 0
    for part in (part for part in parts if part.size):
        graph.add("copy", out.narrow(axis, start, part.shape[axis]), part)
        start += part.shape[axis]


# Reductions and products


def _reduction(op: str, graph: Graph, out: Ref, source: Ref, axes: Any = None, *_: Any) -> None:
    rank, is_search = len(source.shape), op.startswith("arg")
    listed = [axes] if isinstance(axes, int) else axes if isinstance(axes, list | tuple) else None
    axes = sorted(axis % rank for axis in listed or range(rank)) if rank else []
    dtype = source.dtype if is_search else out.dtype
    if not source.size or (is_search and len(axes) > 1):
        raise NotLowered
    cast = graph.cast(graph.cast(source, dtype), dtype if dtype.is_floating_point else torch.int64)
    kept = iter(range(len(out.shape)))
    spread = out if len(out.shape) == rank else out.axes([None if a in axes else next(kept) for a in range(rank)])
    graph.add(op, spread, cast, option=axes)


OPERATIONS |= {op: functools.partial(_reduction, op) for op in ("sum", "amax", "amin", "argmax", "argmin")}


@lowers("mm", "bmm")
def _product(graph: Graph, out: Ref, left: Ref, right: Ref, *_: Any) -> None:
    if out.dtype != torch.float32 or left.dtype != out.dtype or not (left.size and right.size):
        raise NotLowered
    add_product(graph, *(each if len(each.shape) == 3 else each.axes([None, 0, 1]) for each in (out, left, right)))


# Indexing. An index tensor becomes offsets into the indexed tensor, whose indexed axes are then held at 0.


def _offsets(graph: Graph, index: Ref, indexed: Ref, axis: int, *, wraps: bool = False) -> Operand:
    if index.dtype not in (torch.int64, torch.int32) or not indexed.size or not indexed.shape:
        raise NotLowered
    zero, length, stride = (Constant.of(each, torch.int64) for each in (0, indexed.shape[axis], indexed.strides[axis]))
    place = graph.cast(index, torch.int64)
    if wraps:
        place = graph.apply("where", graph.apply("lt", place, zero), graph.apply("add", place, length), place)
    is_inside = graph.apply("and", graph.apply("ge", place, zero), graph.apply("lt", place, length))
    graph.require(is_inside, BAD_INDEX)
    return graph.apply("mul", graph.apply("where", is_inside, place, zero), stride)


def _along(graph: Graph, indexed: Ref, axis: int, index: Ref, shape: tuple[int, ...]) -> tuple[Ref, Operand]:
    """For an index with as many axes as the tensor, or with one that stands for `axis`."""
    if not indexed.shape or len(shape) != len(indexed.shape):
        raise NotLowered
    axis %= len(shape)
    if len(index.shape) < len(shape):
        index = index.axes([0 if each == axis and index.shape else None for each in range(len(shape))])
    strides = tuple(0 if each == axis else stride for each, stride in enumerate(indexed.strides))
    return indexed._replace(shape=shape, strides=strides), _offsets(graph, index, indexed, axis)


def _by_tensors(graph: Graph, indexed: Ref, indices: Sequence[Ref | None]) -> tuple[Ref, Operand]:
    """As in `indexed[rows, :, columns]`."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    parts = [_offsets(graph, index, indexed, axis, wraps=True) for axis, index in given.items()]
    offsets: Any = functools.reduce(functools.partial(graph.apply, "add"), parts)
    others: list[int | None] = [axis for axis in range(len(indexed.shape)) if axis not in given]
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    rest = indexed.axes([*others[:first], *[None] * len(offsets.shape), *others[first:]])
    offsets = offsets.axes([*[None] * first, *range(len(offsets.shape)), *[None] * (len(others) - first)])
    return rest._replace(shape=tuple(a * b for a, b in zip(rest.shape, offsets.shape, strict=True))), offsets


@lowers("gather", "index_select")
def _gather(graph: Graph, out: Ref, source: Ref, axis: int, index: Ref, *_: Any) -> None:
    graph.add("take", out, *_along(graph, source, axis, index, out.shape))


@lowers("index")
def _index(graph: Graph, out: Ref, source: Ref, indices: Sequence[Ref | None]) -> None:
    graph.add("take", out, *_by_tensors(graph, source, indices))


def _scatter(
    op: str, graph: Graph, out: Ref, start: Ref, axis: int, index: Ref, values: Any, reduce: Any = None
) -> None:
    if reduce or out.dtype == torch.bool or len(index.shape) != len(out.shape):
        raise NotLowered
    if isinstance(values, Ref):
        values = values._replace(shape=index.shape) if len(values.shape) == len(index.shape) else values
    graph.add("copy", out, start)
    graph.add(op, *_along(graph, out, axis, index, index.shape), graph.cast(values, out.dtype))


OPERATIONS |= {"scatter": functools.partial(_scatter, "put"), "scatter_add": functools.partial(_scatter, "put_add")}


@lowers("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(graph: Graph, out: Ref, start: Ref, indices: Any, values: Ref, adds: bool = False, *_: Any) -> None:
    target, offsets = _by_tensors(graph, out, indices)
    if out.dtype == torch.bool or len(values.shape) > len(target.shape):
        raise NotLowered
    graph.add("copy", out, start)
    graph.add("put_add" if adds else "put", target, offsets, graph.cast(values, out.dtype))


def _is_float(ref: Ref) -> bool:
    return ref.dtype.is_floating_point


def _example(value: Any) -> Any:
    """Something that PyTorch promotes as it does `value`."""
    return torch.empty((0,) * bool(value.shape), dtype=value.dtype) if isinstance(value, Ref) else value

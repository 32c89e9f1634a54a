"""What compiled code does by bare addresses, which Numba has no words for. Its extension API is untyped."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types

from rlsandbox.compiled.caches import cached_njit


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's own. Its callers pass no typing context, which mypy cannot know."""
    return extending.intrinsic(prefer_literal=True)(function)


STEP = types.Tuple((types.float64, types.boolean, types.boolean))(types.int64, types.int64, types.int64)
"""A compiled env: from its simulator's slots, its encoder's and an action, to the reward, terminated and truncated."""


@intrinsic
def call_step(typing_context: Any, address: Any, simulator: Any, encoder: Any, action: Any) -> Any:
    """By address, so that each agent and each env is compiled once, and not once for each pair."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(STEP.return_type, STEP.args)
        function = builder.inttoptr(arguments[0], kind.as_pointer())
        status, result = convention.call_function(builder, function, STEP.return_type, STEP.args, arguments[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    is_whole = isinstance(action, types.Integer | types.Boolean)
    return (STEP.return_type(types.int64, *STEP.args), lower) if is_whole else None


@intrinsic
def pointer_to(typing_context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), lower


@intrinsic
def write_word(typing_context: Any, address: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], arguments[1].type.as_pointer()))

    return types.none(types.int64, types.int64), lower


@intrinsic
def call_program(typing_context: Any, function: Any, table: Any) -> Any:
    """Returns its status, or passes on the exception of a call that it made into PyTorch."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.int32_t, [arguments[1].type])
        status = builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1]])
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", status, status.type(0))):
            context.call_conv.return_exc(builder)
        return status

    return types.int32(types.int64, types.int64), lower


@intrinsic
def call_python(typing_context: Any, address: Any) -> Any:
    """Calls the object that has this id, with no arguments. Its exception passes through with its traceback."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        result = python.call_function_objargs(builder.inttoptr(arguments[0], python.pyobj), [])
        python.decref(result)
        python.gil_release(lock)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    return types.none(types.int64), lower


def address_of(kernel: Any) -> int:
    (compiled,) = kernel.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)  # type: ignore[no-any-return]


def arrays_at(places: dict[str, tuple[list[int], np.dtype[Any]]], known: list[np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays that compiled code has left in these slots. What shared memory there, or with `known`, still does."""
    arrays, by_address = {}, [(each.ctypes.data, each) for each in known]
    largest_first = sorted(places, key=lambda name: -math.prod(places[name][0][1:-1]))
    for name in largest_first:
        (address, *shape, _), dtype = places[name]
        size = math.prod(shape) * dtype.itemsize
        holders = [(start, each) for start, each in by_address if 0 <= address - start <= each.nbytes - size]
        if not holders:
            holders = [(address, np.frombuffer(ctypes.string_at(address, size), dtype).reshape(shape).copy())]
            by_address += holders
        start, whole = max(holders, key=lambda holder: list(holder[1].shape) == shape)
        arrays[name] = whole if list(whole.shape) == shape else np.ndarray(shape, dtype, whole, address - start)
    for owner in filter(None, (slots[-1] for slots, _ in places.values())):
        _release(owner)
    return arrays


@intrinsic
def _drop_reference(typing_context: Any, owner: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        context.nrt.decref(
            builder, types.MemInfoPointer(types.voidptr), builder.inttoptr(arguments[0], cgutils.voidptr_t)
        )

    return types.none(owner), lower


@cached_njit()
def _release(owner: int) -> None:
    _drop_reference(owner)

"""Writes one function in LLVM's language: its loops, and its loads and stores of vectors of any width."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from llvmlite import binding, ir

INDEX, LANE, STATUS, POINTER = ir.IntType(64), ir.IntType(32), ir.IntType(32), ir.PointerType()
WIDEST_SHUFFLED_STRIDE = 4


class Processor(NamedTuple):
    name: str
    features: str

    @property
    def lanes(self) -> int:
        """The float32 numbers in a vector register."""
        return 16 if "+avx512f" in self.features else 8 if "+avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 32 if "+avx512f" in self.features or "+neon" in self.features else 16


@functools.cache
def processor() -> Processor:
    """This machine's, unless Numba's two variables name another."""
    name = os.environ.get("NUMBA_CPU_NAME")
    if name is None:
        return Processor(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
    return Processor(name, os.environ.get("NUMBA_CPU_FEATURES", ""))


class Strided(NamedTuple):
    """A kernel's view of a tensor: which of its parameters points to it, and how to step through it."""

    parameter: int
    strides: tuple[int, ...]
    dtype: torch.dtype


def scalar_type(dtype: torch.dtype, *, in_memory: bool = False) -> Any:
    if dtype.is_floating_point:
        return ir.FloatType() if dtype == torch.float32 else ir.DoubleType()
    return ir.IntType(1 if dtype == torch.bool and not in_memory else 8 * dtype.itemsize)


class Writer(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, module: ir.Module, name: str, n_parameters: int) -> None:
        function = ir.Function(module, ir.FunctionType(STATUS, [POINTER] * n_parameters), name)
        super().__init__(function.append_basic_block())

    def variable(self, value: Any) -> Any:
        with self.goto_block(self.function.entry_basic_block):
            self.position_at_start(self.function.entry_basic_block)
            place = self.alloca(value.type)
        self.store(value, place)
        return place

    @contextlib.contextmanager
    def loop(self, end: int, step: int = 1) -> Iterator[Any]:
        """From 0 up to `end`, which is above 0."""
        if end <= step:
            yield INDEX(0)
            return
        before, body = self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(INDEX)
        index.add_incoming(INDEX(0), before)
        yield index
        following, after = self.add(index, INDEX(step), flags=["nsw"]), self.append_basic_block()
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, INDEX(end)), body, after)
        self.position_at_end(after)

    def chunks(self, length: int, size: int) -> Iterator[tuple[Any, int]]:
        """Has its caller write a loop over whole chunks, and then the rest as one narrower chunk."""
        if length >= size:
            with self.loop(length - length % size, size) as start:
                yield start, size
        if length % size:
            yield INDEX(length - length % size), length % size

    def address(self, tensor: Strided, index: Sequence[Any]) -> Any:
        pointer = self.function.args[tensor.parameter]
        for position, stride in zip(index, tensor.strides, strict=True):
            if stride and getattr(position, "constant", None) != 0:
                pointer = self.moved(pointer, self.mul(position, INDEX(stride), flags=["nsw"]), tensor.dtype)
        return pointer

    def moved(self, pointer: Any, elements: Any, dtype: torch.dtype) -> Any:
        if isinstance(elements, int):
            return self.moved(pointer, INDEX(elements), dtype) if elements else pointer
        return self.gep(pointer, [elements], inbounds=True, source_etype=scalar_type(dtype, in_memory=True))

    def load_vector(self, pointer: Any, dtype: torch.dtype, width: int, stride: int = 1) -> Any:
        if stride > WIDEST_SHUFFLED_STRIDE and width > 1:
            return self.load_each([self.moved(pointer, lane * stride, dtype) for lane in range(width)], dtype)
        kind = ir.VectorType(scalar_type(dtype, in_memory=True), (width - 1) * stride + 1)
        span = self.load(pointer, typ=kind, align=dtype.itemsize)
        vector = span if kind.count == width else self.shuffle(span, span, [lane * stride for lane in range(width)])
        return self.icmp_unsigned("!=", vector, vector.type(None)) if dtype == torch.bool else vector

    def load_each(self, pointers: Sequence[Any], dtype: torch.dtype) -> Any:
        kind = scalar_type(dtype, in_memory=True)
        vector = ir.VectorType(kind, len(pointers))(None)
        for lane, pointer in enumerate(pointers):
            vector = self.insert_element(vector, self.load(pointer, typ=kind), LANE(lane))
        return self.icmp_unsigned("!=", vector, vector.type(None)) if dtype == torch.bool else vector

    def store_vector(self, vector: Any, pointer: Any, dtype: torch.dtype, stride: int = 1) -> None:
        width = vector.type.count
        if dtype == torch.bool:
            vector = self.zext(vector, ir.VectorType(ir.IntType(8), width))
        if stride == 1 or width == 1:
            self.store(vector, pointer, align=dtype.itemsize)
        else:
            for lane in range(width):
                self.store(self.extract_element(vector, LANE(lane)), self.moved(pointer, lane * stride, dtype))

    def shuffle(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        return self.shuffle_vector(first, second, ir.VectorType(LANE, len(lanes))(list(lanes)))

    def splat(self, scalar: Any, width: int) -> Any:
        single = self.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, LANE(0))
        return self.shuffle_vector(single, single, ir.VectorType(LANE, width)(None))

    def intrinsic(self, name: str, *arguments: Any, result: Any = None, fastmath: Sequence[str] = ()) -> Any:
        """One of LLVM's, for the type of the last argument."""
        vector = arguments[-1].type
        full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        kind = ir.FunctionType(result or vector, [each.type for each in arguments])
        function = self.module.globals.get(full_name) or ir.Function(self.module, kind, full_name)
        return self.call(function, arguments, fastmath=fastmath)


def filled(kind: Any, value: float) -> Any:
    """A constant vector, written once and not for each lane."""
    constant = ir.FormattedConstant(kind.element, f"splat ({kind.element(value)})")
    constant.type = kind
    return constant

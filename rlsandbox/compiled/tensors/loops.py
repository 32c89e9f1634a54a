"""Writes a kernel as nested loops, with one axis in vectors.

A kernel is first described by its shapes and strides alone, so that like kernels are compiled once.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from llvmlite import ir

from rlsandbox.compiled.tensors import arithmetic
from rlsandbox.compiled.tensors.fusion import Kernel
from rlsandbox.compiled.tensors.graph import REDUCTIONS, SCATTERS, Constant, Ref, Shape, merged_axes
from rlsandbox.compiled.tensors.vectors import (
    INDEX,
    LANE,
    STATUS,
    WIDEST_SHUFFLED_STRIDE,
    Strided,
    Writer,
    filled,
    processor,
    scalar_type,
)

_LONGEST_FLOAT32_SUM = 512
"""Of one lane. A longer one is kept in float64, or its rounding would exceed PyTorch's."""
_DEAR = {"exp": 16, "log": 16, "log1p": 24, "expm1": 24, "tanh": 28, "div": 4, "sqrt": 4}


class Step(NamedTuple):
    op: str
    out: Strided | None
    inputs: tuple[Strided | Constant, ...]
    option: Any


class Loops(NamedTuple):
    """A tensor that only passes from one step to the next has a negative `parameter`."""

    shape: Shape
    reduced: tuple[int, ...]
    steps: tuple[Step, ...]
    stored: tuple[Strided, ...]
    lasting: tuple[Strided, ...]
    """Those of `stored` that the kernel updates in the agent's own memory."""

    @classmethod
    def of(cls, kernel: Kernel) -> tuple["Loops", list[Ref]]:
        """With the refs that its parameters point to."""
        in_memory, made = dict[Ref, None](), set[Ref]()
        for node in kernel.nodes:
            in_memory |= dict.fromkeys(ref for ref in node.reads if ref not in made)
            made.update(node.outputs)
        read = set(in_memory)
        for node in kernel.nodes:
            is_direct = node.op in (*REDUCTIONS, *SCATTERS)
            in_memory |= dict.fromkeys(out for out in node.outputs if is_direct or out in kernel.stored)
        assert kernel.shape is not None
        shape, axes = merged_axes(kernel.shape, list(in_memory), kernel.reduced or ())
        tensors = {ref: Strided(number, ref.axes(axes).strides, ref.dtype) for number, ref in enumerate(in_memory)}
        for out in (out for node in kernel.nodes for out in node.outputs):
            tensors.setdefault(out, Strided(-1 - len(tensors), (), out.dtype))
        steps = tuple(
            Step(
                node.op,
                tensors[node.outputs[0]] if node.outputs else None,
                tuple(tensors[each] if isinstance(each, Ref) else each for each in node.inputs),
                node.option if node.op == "require" else None,
            )
            for node in kernel.nodes
        )
        in_step = [out for node in kernel.nodes if node.op not in (*REDUCTIONS, *SCATTERS) for out in node.outputs]
        stored = [ref for ref in dict.fromkeys(in_step) if ref in kernel.stored]
        lasting = [ref for ref in stored if ref in read and not ref.buffer.is_temporary and ref.dtype == torch.float32]
        reduced = tuple(place for place, axis in enumerate(axes) if axis in (kernel.reduced or ()))
        return cls(shape, reduced, steps, *(tuple(map(tensors.__getitem__, refs)) for refs in (stored, lasting))), [
            *in_memory
        ]

    def write(self, writer: Writer) -> None:
        _LoopWriter(self, writer).write()


class _LoopWriter:
    def __init__(self, loops: Loops, writer: Writer) -> None:
        self.loops, self.writer = loops, writer
        self.reductions = [step for step in loops.steps if step.op in REDUCTIONS]
        self.index: list[Any] = [INDEX(0)] * len(loops.shape)
        self.status = writer.variable(STATUS(0))
        self.axis, self.lanes = min(
            [(axis, processor().lanes) for axis in range(len(loops.shape)) if self._may_be_in_vectors(axis)]
            + [(len(loops.shape) - 1, 1)],
            key=lambda choice: self._cost(*choice),
        )

    def write(self) -> None:
        loops, writer = self.loops, self.writer
        others = [axis for axis in range(len(loops.shape)) if axis != self.axis]
        inner = [axis for axis in others if axis in loops.reduced]
        with self._over([axis for axis in others if axis not in loops.reduced]):
            if self.axis in loops.reduced:
                length = loops.shape[self.axis]
                widths = {min(length, self.lanes), length % self.lanes} - {0}
                totals = {width: self._new_totals(width) for width in sorted(widths)}
                with self._over(inner):
                    for start, width in writer.chunks(length, self.lanes):
                        self.index[self.axis] = start
                        self._write_steps(width, totals[width])
                self.index[self.axis] = INDEX(0)
                for step in self.reductions:
                    self._store_total(step, self._across_lanes(step, [each[step] for each in totals.values()]))
            else:
                for start, width in writer.chunks(loops.shape[self.axis], self.lanes):
                    self.index[self.axis], own_totals = start, self._new_totals(width)
                    with self._over(inner):
                        self._write_steps(width, own_totals)
                    for step in self.reductions:
                        self._store_total(step, writer.load(own_totals[step][-1]))
        writer.ret(writer.load(self.status))

    @contextlib.contextmanager
    def _over(self, axes: Sequence[int]) -> Any:
        with contextlib.ExitStack() as stack:
            for axis in axes:
                self.index[axis] = stack.enter_context(self.writer.loop(self.loops.shape[axis]))
            yield
        for axis in axes:
            self.index[axis] = INDEX(0)

    # The choice of the axis

    def _may_be_in_vectors(self, axis: int) -> bool:
        if any(step.op == "put" for step in self.loops.steps):  # the last write to a place wins
            return axis == len(self.loops.shape) - 1
        return axis not in self.loops.reduced or not any(step.op.startswith("arg") for step in self.reductions)

    def _cost(self, axis: int, lanes: int) -> float:
        """Roughly, in cycles."""
        loops, length = self.loops, self.loops.shape[axis]
        width, each_time = min(lanes, length), 1.0
        for step in loops.steps:
            is_indexed = step.op == "take" or step.op in SCATTERS
            each_time += 2 * width if is_indexed and self._offsets_vary(step, axis) else _DEAR.get(step.op, 0.5)
        tensors = {each for step in loops.steps for each in (step.out, *step.inputs) if isinstance(each, Strided)}
        for tensor in (each for each in tensors if each.strides and each.strides[axis] > 1):
            is_shuffled = tensor not in loops.stored and tensor.strides[axis] <= WIDEST_SHUFFLED_STRIDE
            each_time += min(width, tensor.strides[axis]) if is_shuffled else 1.5 * width
        results = math.prod(n for each, n in enumerate(loops.shape) if each not in loops.reduced)
        across_lanes = results * len(self.reductions) * 2 * math.log2(width) if axis in loops.reduced else 0
        return math.prod(loops.shape) // length * math.ceil(length / lanes) * each_time + across_lanes

    def _offsets_vary(self, step: Step, axis: int) -> bool:
        offsets = step.inputs[1 if step.op == "take" else 0]
        return not (isinstance(offsets, Strided) and offsets.strides and offsets.strides[axis] == 0)

    # The body

    def _write_steps(self, width: int, totals: dict[Step, list[Any]]) -> None:
        writer, values = self.writer, dict[Strided | Constant, Any]()

        def value_of(operand: Strided | Constant) -> Any:
            if isinstance(operand, Constant):
                return filled(ir.VectorType(scalar_type(operand.dtype), width), operand.value)
            if operand not in values:
                pointer = writer.address(operand, self.index)
                values[operand] = writer.load_vector(pointer, operand.dtype, width, operand.strides[self.axis])
            return values[operand]

        for step in self.loops.steps:
            operands = list(map(value_of, step.inputs[step.op == "take" :]))
            if step.out is None:
                holds = writer.intrinsic("vector.reduce.and", operands[0], result=ir.IntType(1))
                writer.store(writer.select(holds, writer.load(self.status), STATUS(step.option)), self.status)
            elif step.op in REDUCTIONS:
                self._accumulate(step, operands[0], totals[step])
            elif step.op in SCATTERS:
                self._scatter(step, step.out, *operands)
            elif step.op == "take":
                values[step.out] = self._gather(step, operands[0])
            elif step.op == "copy":
                values[step.out] = arithmetic.convert(writer, operands[0], step.inputs[0].dtype, step.out.dtype)
            else:
                values[step.out] = arithmetic.compute(writer, step.op, step.inputs[-1].dtype, *operands)
        for tensor in self.loops.stored:
            value = self._flushed(values[tensor]) if tensor in self.loops.lasting else values[tensor]
            writer.store_vector(value, writer.address(tensor, self.index), tensor.dtype, tensor.strides[self.axis])

    def _flushed(self, value: Any) -> Any:
        """A dead unit's moments fade until they are subnormal, where many processors are a hundred times slower."""
        smallest = filled(value.type, arithmetic.SMALLEST_NORMAL)
        is_tiny = self.writer.fcmp_ordered("<", self.writer.intrinsic("fabs", value), smallest)
        return self.writer.select(is_tiny, value.type(None), value)

    def _places(self, tensor: Any, offsets: Any, count: int) -> list[Any]:
        writer, start = self.writer, self.writer.address(tensor, self.index)
        along = [writer.moved(start, lane * tensor.strides[self.axis], tensor.dtype) for lane in range(count)]
        return [
            writer.moved(each, writer.extract_element(offsets, LANE(i)), tensor.dtype) for i, each in enumerate(along)
        ]

    def _gather(self, step: Step, offsets: Any) -> Any:
        source: Any = step.inputs[0]
        if self._offsets_vary(step, self.axis):
            return self.writer.load_each(self._places(source, offsets, offsets.type.count), source.dtype)
        (start,) = self._places(source, offsets, 1)
        return self.writer.load_vector(start, source.dtype, offsets.type.count, source.strides[self.axis])

    def _scatter(self, step: Step, target: Strided, offsets: Any, values: Any) -> None:
        writer, stride, width = self.writer, target.strides[self.axis], values.type.count
        is_row = stride > 0 and not self._offsets_vary(step, self.axis)
        parts = [values] if is_row else [writer.shuffle(values, values, [lane]) for lane in range(width)]
        for place, part in zip(self._places(target, offsets, len(parts)), parts, strict=True):
            if step.op == "put_add":
                old = writer.load_vector(place, target.dtype, part.type.count, stride)
                part = arithmetic.compute(writer, "add", target.dtype, old, part)
            writer.store_vector(part, place, target.dtype, stride)

    # Reductions

    def _total_dtype(self, step: Step) -> torch.dtype:
        count = math.prod(self.loops.shape[axis] for axis in self.loops.reduced)
        in_each_lane = count / self.lanes if self.axis in self.loops.reduced else count
        is_long = step.op == "sum" and step.inputs[0].dtype == torch.float32 and in_each_lane > _LONGEST_FLOAT32_SUM
        return torch.float64 if is_long else step.inputs[0].dtype

    def _new_totals(self, width: int) -> dict[Step, list[Any]]:
        """For each reduction, a variable for its value so far, and for a search also one for that value's index."""
        totals = {}
        for step in self.reductions:
            dtype = self._total_dtype(step)
            low, high = (-math.inf, math.inf) if dtype.is_floating_point else (-(2**63), 2**63 - 1)
            start = filled(ir.VectorType(scalar_type(dtype), width), {"sum": 0, "max": low, "min": high}[step.op[-3:]])
            starts = [start, ir.VectorType(INDEX, width)(None)] if step.op.startswith("arg") else [start]
            totals[step] = list(map(self.writer.variable, starts))
        return totals

    def _accumulate(self, step: Step, value: Any, totals: list[Any]) -> None:
        writer, dtype, old = self.writer, self._total_dtype(step), self.writer.load(totals[0])
        value = arithmetic.convert(writer, value, step.inputs[0].dtype, dtype)
        if not step.op.startswith("arg"):
            writer.store(self._combined(step, old, value), totals[0])
            return
        stays = arithmetic.beats(writer, ">=" if step.op == "argmax" else "<=", dtype, old, value)
        position = writer.splat(self.index[self.loops.reduced[0]] if self.loops.reduced else INDEX(0), value.type.count)
        writer.store(writer.select(stays, old, value), totals[0])
        writer.store(writer.select(stays, writer.load(totals[1]), position), totals[1])

    def _combined(self, step: Step, one: Any, other: Any) -> Any:
        op = {"sum": "add", "amax": "maximum", "amin": "minimum"}[step.op]
        return arithmetic.compute(self.writer, op, self._total_dtype(step), one, other)

    def _across_lanes(self, step: Step, totals: list[list[Any]]) -> Any:
        """By halves, in an order that depends on the shape alone."""
        writer, vectors, rests = self.writer, [self.writer.load(each[-1]) for each in totals], []
        for vector in vectors:
            while (half := vector.type.count // 2) > 0:
                if vector.type.count % 2:
                    rests.append(writer.shuffle(vector, vector, [2 * half]))
                halves = (writer.shuffle(vector, vector, range(first, first + half)) for first in (0, half))
                vector = self._combined(step, *halves)
            rests.append(vector)
        return functools.reduce(functools.partial(self._combined, step), rests)

    def _store_total(self, step: Step, total: Any) -> None:
        assert step.out is not None
        dtype = torch.int64 if step.op.startswith("arg") else self._total_dtype(step)
        value = arithmetic.convert(self.writer, total, dtype, step.out.dtype)
        self.writer.store_vector(
            value, self.writer.address(step.out, self.index), step.out.dtype, step.out.strides[self.axis]
        )

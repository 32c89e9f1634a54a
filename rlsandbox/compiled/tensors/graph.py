"""A traced method as a list of nodes that read and write strided pieces of memory.

A view of a tensor is only another `Ref` to the same buffer, and an operation in place only a node that writes to it.
So neither needs rules of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

Shape = tuple[int, ...]

PYTHON_ERROR, DONE, GUARD_FAILED, BAD_INDEX = range(-1, 3)
"""What a kernel or a program returns."""

REDUCTIONS = ("sum", "amax", "amin", "argmax", "argmin")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
SCATTERS = ("put", "put_add")
DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    """In bytes."""
    is_temporary: bool = True
    """Otherwise the caller gives its address."""


class Ref(NamedTuple):
    buffer: Buffer
    offset: int
    """In bytes."""
    shape: Shape
    strides: Shape
    """In elements."""
    dtype: torch.dtype

    @classmethod
    def new(cls, shape: Sequence[int], dtype: torch.dtype, like: "Ref | None" = None) -> "Ref":
        """Its axes lie in memory in the order of those of `like`."""
        order = sorted(range(len(shape)), key=lambda axis: -like.strides[axis]) if like else range(len(shape))
        strides, size = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], size = size, size * shape[axis]
        return cls(Buffer(size * dtype.itemsize), 0, tuple(shape), tuple(strides), dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        return extent(self.shape, self.strides) * self.dtype.itemsize

    @property
    def fills_buffer(self) -> bool:
        return self.size * self.dtype.itemsize == self.extent == self.buffer.size

    def axes(self, axes: Sequence[int | None]) -> "Ref":
        """These axes in this order, with a new one for each None. Any other is held at 0."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return self._replace(shape=shape, strides=tuple(0 if axis is None else self.strides[axis] for axis in axes))

    def expand(self, shape: Shape) -> "Ref":
        kept = [stride if length > 1 else 0 for length, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(kept)) + tuple(kept))

    def narrow(self, axis: int, start: int, length: int) -> "Ref":
        offset = self.offset + start * self.strides[axis] * self.dtype.itemsize
        return self._replace(offset=offset, shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]))


class Constant(NamedTuple):
    text: str
    """The number as Python writes it, which tells 0.0 from -0.0 and lets NaN equal itself."""
    dtype: torch.dtype

    @classmethod
    def of(cls, value: Any, dtype: torch.dtype) -> "Constant":
        return cls(
            repr(float(value) if dtype.is_floating_point else int(bool(value) if dtype == torch.bool else value)), dtype
        )

    @property
    def value(self) -> float:
        return float(self.text) if self.dtype.is_floating_point else int(self.text)


Operand = Ref | Constant


class Node(NamedTuple):
    """But for a product and a call, all its refs have one shape, over which it loops."""

    op: str
    outputs: tuple[Ref, ...]
    inputs: tuple[Operand, ...]
    option: Any = None

    @property
    def reads(self) -> list[Ref]:
        return [each for each in self.inputs if isinstance(each, Ref)]

    @property
    def refs(self) -> list[Ref]:
        return [*self.outputs, *self.reads]


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    guards: list[Node] = field(default_factory=list)
    """The nodes that need only the method's numbers. They run first, so a guard fails before anything has changed."""

    def add(self, op: str, out: Ref | None, *inputs: Operand, option: Any = None) -> None:
        """A node that loops over `out`, or else over its first input."""
        if op == "copy" and out and isinstance(source := inputs[0], Ref) and source.dtype == out.dtype not in DTYPES:
            bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[out.dtype.itemsize]
            out, inputs = out._replace(dtype=bits), (source._replace(dtype=bits),)
        if not {each.dtype for each in (out, *inputs) if each} <= set(DTYPES):
            raise TypeError(f"{op} is not lowered for {out and out.dtype}")
        lead = inputs[0] if out is None or op in REDUCTIONS else out
        assert isinstance(lead, Ref)
        if not lead.size:
            return
        # With axes in the order of memory and none of length 1, nodes on views of one tensor look alike.
        axes = sorted((axis for axis, length in enumerate(lead.shape) if length > 1), key=lambda a: -lead.strides[a])
        if op in SCATTERS:  # the last write to a place wins, so their order counts
            axes.sort()
        refs = [each.expand(lead.shape).axes(axes) if isinstance(each, Ref) else each for each in (out, *inputs)]
        if op in REDUCTIONS:
            option = tuple(place for place, axis in enumerate(axes) if axis in option)
        self.nodes.append(Node(op, (refs[0],) if out else (), tuple(refs[1:]), option))  # type: ignore[arg-type]

    def apply(self, op: str, *inputs: Operand, dtype: torch.dtype | None = None, option: Any = None) -> Ref:
        """An operation on each element, into a new buffer."""
        refs = [each for each in inputs if isinstance(each, Ref)]
        shape = _broadcast([each.shape for each in refs])
        like = next((each for each in refs if each.shape == shape and each.fills_buffer), None)
        out = Ref.new(shape, dtype or (torch.bool if op in COMPARISONS else inputs[-1].dtype), like)
        self.add(op, out, *inputs, option=option)
        return out

    def cast(self, value: Any, dtype: torch.dtype) -> Operand:
        if not isinstance(value, Ref):
            return Constant.of(value, dtype)
        return value if value.dtype == dtype else self.apply("copy", value, dtype=dtype)

    def require(self, condition: Ref, status: int) -> None:
        self.add("require", None, condition, option=status)


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last."""
    return 0 if 0 in shape else 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def _broadcast(shapes: list[Shape]) -> Shape:
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(max(lengths) if min(lengths) else 0 for lengths in zip(*padded, strict=True))


def merged_axes(shape: Shape, refs: Sequence[Ref], apart: Sequence[int] = ()) -> tuple[Shape, list[int | None]]:
    """Neighbouring axes that all refs step through as one become one. `apart` are merged only among themselves.

    Returns the lengths, and the last old axis of each new one. There is at least one.
    """
    lengths: list[int] = []
    axes: list[int | None] = []
    for axis, length in enumerate(shape):
        is_seamless = axis > 0 and all(ref.strides[axis - 1] == ref.strides[axis] * length for ref in refs)
        if is_seamless and (axis in apart) == (axis - 1 in apart):
            lengths[-1], axes[-1] = lengths[-1] * length, axis
        else:
            lengths.append(length)
            axes.append(axis)
    return (tuple(lengths), axes) if shape else ((1,), [None])

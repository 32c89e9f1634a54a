"""Products and transpositions of small float32 matrices, in tiles that stay in vector registers.

At a small network's sizes BLAS takes up to three times as long, depending on how it was built and set.
"""

import contextlib
import math
from typing import Any, NamedTuple

import torch
from llvmlite import ir

from rlsandbox.compiled.tensors.graph import Graph, Node, Ref, Shape, merged_axes
from rlsandbox.compiled.tensors.vectors import INDEX, Strided, Writer, processor

FLOAT = torch.float32
_SMALLEST_SQUARE = 4


def add_product(graph: Graph, out: Ref, left: Ref, right: Ref) -> None:
    """All three are [batch, rows, columns]. Of three ways to the product, it takes the cheapest for these shapes."""
    lanes, (_, rows, depth), columns = processor().lanes, left.shape, right.shape[2]
    swapped = [each.axes([0, 2, 1]) for each in (out, right, left)]
    along_depth = depth == 1 or left.strides[2] == right.strides[1] == 1
    by_dot_products = rows * columns * (math.ceil(depth / lanes) * 1.5 + 6) if along_depth else math.inf
    tiled = min((out, left, right), tuple(swapped), key=lambda refs: _cost_in_tiles(*refs))
    if by_dot_products < _cost_in_tiles(*tiled):
        terms = graph.apply("mul", left.axes([0, 1, None, 2]), right.axes([0, None, 2, 1]))
        graph.add("sum", out.axes([0, 1, 2, None]), terms, option=[3])
        return
    out, left, right = tiled
    if not _has_rows(right):
        graph.add("copy", by_rows := Ref.new(right.shape, FLOAT), right)
        right = by_rows
    result = out if _has_rows(out) else Ref.new(out.shape, FLOAT)
    graph.nodes.append(Node("product", (result,), (left, right)))
    if result is not out:
        graph.add("copy", out, result)


def _has_rows(matrix: Ref) -> bool:
    return matrix.strides[2] == 1 or matrix.shape[2] == 1


def _cost_in_tiles(out: Ref, left: Ref, right: Ref) -> float:
    """Roughly, in cycles."""
    (_, rows, depth), vectors = left.shape, math.ceil(out.shape[2] / processor().lanes)
    moved = [each.shape[1:] for each in (out, right) if not _has_rows(each)]
    transposing = sum(
        a * b * (2.5 / min(a, b, processor().lanes) if min(a, b) >= _SMALLEST_SQUARE else 1) for a, b in moved
    )
    return depth * max(rows * vectors / 2, 4) + transposing


class Product(NamedTuple):
    shape: Shape
    """Batch, rows, depth and columns."""
    tensors: tuple[Strided, ...]

    @classmethod
    def of(cls, node: Node) -> tuple["Product", list[Ref]]:
        out, left, _ = node.refs
        return cls((*left.shape, out.shape[2]), _as_parameters(node.refs)), node.refs

    def write(self, writer: Writer) -> None:
        (batch, rows, _, columns), lanes = self.shape, processor().lanes
        n_vectors = min(math.ceil(columns / lanes), processor().registers // 8)
        n_rows = min(8, processor().registers // 2 // n_vectors)
        with writer.loop(batch) as item:
            for column, width in writer.chunks(columns, n_vectors * lanes):
                pieces = [(start, min(lanes, width - start)) for start in range(0, width, lanes)]
                for row, height in writer.chunks(rows, n_rows):
                    self._write_tile(writer, item, [writer.add(row, INDEX(i)) for i in range(height)], column, pieces)
        writer.ret(ir.IntType(32)(0))

    def _write_tile(self, writer: Writer, item: Any, rows: list[Any], column: Any, pieces: Any) -> None:
        out, left, right = self.tensors
        sums = [[writer.variable(ir.VectorType(ir.FloatType(), width)(None)) for _, width in pieces] for _ in rows]
        with writer.loop(self.shape[2]) as step:
            start = writer.address(right, [item, step, column])
            vectors = [writer.load_vector(writer.moved(start, first, FLOAT), FLOAT, width) for first, width in pieces]
            factors = writer.address(left, [item, rows[0], step])
            for index, totals in enumerate(sums):
                factor = writer.load(writer.moved(factors, index * left.strides[1], FLOAT), typ=ir.FloatType())
                spread = {width: writer.splat(factor, width) for width in {width for _, width in pieces}}
                for total, vector in zip(totals, vectors, strict=True):
                    writer.store(
                        writer.intrinsic("fmuladd", spread[vector.type.count], vector, writer.load(total)), total
                    )
        for row, totals in zip(rows, sums, strict=True):
            start = writer.address(out, [item, row, column])
            for total, (first, _) in zip(totals, pieces, strict=True):
                writer.store_vector(writer.load(total), writer.moved(start, first, FLOAT), FLOAT)


def is_transposition(node: Node) -> bool:
    if node.op != "copy" or len(node.refs) != 2 or any(ref.dtype != FLOAT for ref in node.refs):
        return False
    plan, _ = Transposition.of(node)
    out, source = plan.tensors
    return (
        out.strides[-1] == 1 and 1 in source.strides[:-1] and plan.square >= _SMALLEST_SQUARE and source.strides[-1] > 1
    )


class Transposition(NamedTuple):
    """A copy that reads along one axis and writes along the last."""

    shape: Shape
    tensors: tuple[Strided, ...]

    @classmethod
    def of(cls, node: Node) -> tuple["Transposition", list[Ref]]:
        shape, axes = merged_axes(node.refs[0].shape, node.refs)
        return cls(shape, _as_parameters([ref.axes(axes) for ref in node.refs])), node.refs

    @property
    def read_axis(self) -> int:
        return self.tensors[1].strides.index(1)

    @property
    def square(self) -> int:
        return 1 << min(self.shape[self.read_axis], self.shape[-1], processor().lanes).bit_length() - 1

    def write(self, writer: Writer) -> None:
        (out, source), size, half = self.tensors, self.square, self.square // 2
        with contextlib.ExitStack() as stack:
            index = []
            for axis, length in enumerate(self.shape):
                step = size if axis in (self.read_axis, len(self.shape) - 1) else 1
                position, last = stack.enter_context(writer.loop(length, step)), INDEX(length - step)
                if length % step:  # the last square overlaps the one before
                    position = writer.select(writer.icmp_signed("<", position, last), position, last)
                index.append(position)
            first, start = writer.address(source, index), writer.address(out, index)
            places = [writer.moved(first, row * source.strides[-1], FLOAT) for row in range(size)]
            vectors = [writer.load_vector(place, FLOAT, size) for place in places]
            zips = [[begin + lane // 2 + lane % 2 * size for lane in range(size)] for begin in (0, half)]
            for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
                pairs = zip(vectors[:half], vectors[half:], strict=True)
                vectors = [writer.shuffle(*pair, order) for pair in pairs for order in zips]
            for row, vector in enumerate(vectors):
                writer.store_vector(vector, writer.moved(start, row * out.strides[self.read_axis], FLOAT), FLOAT)
        writer.ret(ir.IntType(32)(0))


def _as_parameters(refs: list[Ref]) -> tuple[Strided, ...]:
    return tuple(Strided(number, ref.strides, ref.dtype) for number, ref in enumerate(refs))

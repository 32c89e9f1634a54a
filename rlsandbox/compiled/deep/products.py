"""Products of small float32 matrices, in vector registers.

At a small network's sizes BLAS takes up to three times as long, depending on how it was built and set, and leaves
the bias and the ReLU for further passes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from rlsandbox.compiled.addresses import intrinsic
from rlsandbox.compiled.caches import NO_NEW_ARRAYS, cached_njit

_HAS_WIDE_VECTORS = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
_LANES = 16 if _HAS_WIDE_VECTORS else 8
# A tile's sums stay in registers, of which there are 32 or 16.
_ROWS, _VECTORS, _NARROW_ROWS = 8 if _HAS_WIDE_VECTORS else 4, 2, 8

_INDEX, _VECTOR, _MASK = ir.IntType(64), ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(ir.IntType(1), _LANES)
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), _LANES)


@cached_njit(**NO_NEW_ARRAYS)
def multiply(a: np.ndarray, b: np.ndarray, start: np.ndarray | None, floor: np.float32, out: np.ndarray) -> None:
    """out = max(floor, start + a @ b). `start` is `out`, one row for all, or None. Only `a` may be transposed."""
    (rows, depth), columns = a.shape, b.shape[1]
    if len(b) != depth or out.shape != (rows, columns):
        raise ValueError("the matrices do not fit one another")
    wide = columns - columns % (_VECTORS * _LANES)
    for column in range(0, wide, _VECTORS * _LANES):
        for row in range(0, rows, _ROWS):
            _tile(a, b, start, floor, out, row, column, _ROWS, _VECTORS)
    for column in range(wide, columns, _LANES):
        for row in range(0, rows, _NARROW_ROWS):
            _tile(a, b, start, floor, out, row, column, _NARROW_ROWS, 1)


@cached_njit(fastmath={"reassoc", "contract"}, **NO_NEW_ARRAYS)
def multiply_rows(a: np.ndarray, b: np.ndarray, start: np.ndarray, floor: np.float32, out: np.ndarray) -> None:
    """out = max(floor, start + a @ b.T), where `a` or `b` has too few rows to be worth transposing or tiling."""
    for i in range(len(a)):
        for j in range(len(b)):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[j, k]
            total += start[j]
            out[i, j] = floor if total < floor else total


@cached_njit(fastmath={"reassoc"})
def column_sums(matrix: np.ndarray) -> np.ndarray:
    sums = np.zeros(matrix.shape[1], np.float32)
    for i in range(len(matrix)):
        for j in range(len(sums)):
            sums[j] += matrix[i, j]
    return sums


@cached_njit()
def transposed(matrix: np.ndarray) -> np.ndarray:
    (rows, columns), out = matrix.shape, np.empty(matrix.shape[::-1], np.float32)
    whole_rows, whole_columns = rows - rows % _LANES, columns - columns % _LANES
    for row in range(0, whole_rows, _LANES):
        for column in range(0, whole_columns, _LANES):
            _transpose_square(matrix, out, row, column)
    for column in range(columns):
        for row in range(whole_rows if column < whole_columns else 0, rows):
            out[column, row] = matrix[row, column]
    return out


class _Matrix:
    """Emits the code that reaches an array's entries."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self._builder, self._data = builder, array.data
        self._strides = cgutils.unpack_tuple(builder, array.strides)
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)

    def row(self, first: Any, offset: int) -> Any:
        """Past the end it is the last row again, whose sums are then merely done twice."""
        row, last = self._builder.add(first, _INDEX(offset)), self._builder.sub(self.rows, _INDEX(1))
        return self._builder.select(self._builder.icmp_signed("<", row, last), row, last)

    def at(self, row: Any, column: Any, kind: Any = _VECTOR) -> Any:
        offset = self._builder.add(*map(self._builder.mul, (row, column), self._strides))
        start = self._builder.bitcast(self._data, cgutils.voidptr_t)
        return self._builder.bitcast(self._builder.gep(start, [offset]), kind.as_pointer())


@intrinsic
def _tile(typing_context: Any, *given: Any) -> Any:
    """`multiply` for so many rows and vectors, from a row and a column on. A lone vector may reach past the edge."""
    *kinds, n_rows, n_vectors = given

    def lower(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        values = cgutils.unpack_tuple(builder, packed[0])
        a, b, out = (_Matrix(context, builder, kinds[index], values[index]) for index in (0, 1, 4))
        start = _Matrix(context, builder, kinds[2], values[2]) if isinstance(kinds[2], types.Array) else None
        floor, first_row, first_column = _spread(builder, values[3]), values[5], values[6]
        rows = range(n_rows.literal_value)
        columns = [builder.add(first_column, _INDEX(index * _LANES)) for index in range(n_vectors.literal_value)]
        left = builder.trunc(builder.sub(out.columns, first_column), ir.IntType(32))
        inside = builder.icmp_signed("<", _LANE_NUMBERS(list(range(_LANES))), _spread(builder, left))
        mask = inside if len(columns) == 1 else _MASK([1] * _LANES)

        def load(pointer: Any) -> Any:
            return _call(builder, "masked.load", _VECTOR, pointer, ir.IntType(32)(4), mask, _VECTOR(None))

        def first_sum(row: int, column: Any) -> Any:
            return load(start.at(start.row(first_row, row), column)) if start else _VECTOR(None)

        sums = [[cgutils.alloca_once_value(builder, first_sum(row, column)) for column in columns] for row in rows]
        with cgutils.for_range(builder, a.columns) as loop:
            vectors = [load(b.at(loop.index, column)) for column in columns]
            for row in rows:
                factor = _spread(builder, builder.load(a.at(a.row(first_row, row), loop.index, ir.FloatType())))
                for total, vector in zip(sums[row], vectors, strict=True):
                    builder.store(_call(builder, "fmuladd", _VECTOR, factor, vector, builder.load(total)), total)
        for row in rows:
            for total, column in zip(map(builder.load, sums[row]), columns, strict=True):
                kept = builder.select(builder.fcmp_ordered("<", total, floor), floor, total)  # a NaN is kept
                place = out.at(out.row(first_row, row), column)
                _call(builder, "masked.store", ir.VoidType(), kept, place, ir.IntType(32)(4), mask)

    is_known = all(isinstance(count, types.IntegerLiteral) for count in (n_rows, n_vectors))
    return (types.none(types.StarArgTuple.from_types(given)), lower) if is_known else None


@intrinsic
def _transpose_square(typing_context: Any, matrix: Any, out: Any, row: Any, column: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source, destination = _Matrix(context, builder, matrix, values[0]), _Matrix(context, builder, out, values[1])
        rows, columns = ([builder.add(first, _INDEX(step)) for step in range(_LANES)] for first in values[2:])
        vectors, half = [builder.load(source.at(each, columns[0]), align=4) for each in rows], _LANES // 2
        zips = [[first + lane // 2 + lane % 2 * _LANES for lane in range(_LANES)] for first in (0, half)]
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*pair, _LANE_NUMBERS(order)) for pair in pairs for order in zips]
        for vector, each in zip(vectors, columns, strict=True):
            builder.store(vector, destination.at(each, rows[0]), align=4)

    return types.none(matrix, out, types.int64, types.int64), lower


def _spread(builder: Any, value: Any) -> Any:
    empty = ir.VectorType(value.type, _LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, value, _INDEX(0)), empty, _LANE_NUMBERS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    full_name = f"llvm.{name}.v{_LANES}f32" + (".p0" if name.startswith("masked") else "")
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), arguments)

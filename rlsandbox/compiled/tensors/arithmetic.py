"""Each operation on elements, for vectors. NaN and infinity spread as they do in PyTorch."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from llvmlite import ir

from rlsandbox.compiled.tensors.vectors import Writer, filled, scalar_type

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # the first has so few bits that its multiples are exact
_SQRT_HALF_BITS = 0x3F3504F3
SMALLEST_NORMAL = 2.0**-126


def compute(writer: Writer, op: str, dtype: torch.dtype, *values: Any) -> Any:
    """`dtype` is that of the operands."""
    if op in _COMPARISONS:
        return compare(writer, _COMPARISONS[op], dtype, *values)
    if op in ("maximum", "minimum"):
        return writer.select(beats(writer, ">" if op == "maximum" else "<", dtype, *values), *values)
    if op == "where":
        return writer.select(*values)
    return (_on_floats if dtype.is_floating_point else _on_integers)(writer, op, dtype, *values)


def compare(writer: Writer, symbol: str, dtype: torch.dtype, left: Any, right: Any) -> Any:
    if dtype.is_floating_point:
        return (writer.fcmp_unordered if symbol == "!=" else writer.fcmp_ordered)(symbol, left, right)
    return (writer.icmp_signed if dtype.is_signed else writer.icmp_unsigned)(symbol, left, right)


def beats(writer: Writer, symbol: str, dtype: torch.dtype, value: Any, other: Any) -> Any:
    """As `compare`, but NaN beats all."""
    wins = compare(writer, symbol, dtype, value, other)
    return writer.or_(wins, writer.fcmp_unordered("uno", value, value)) if dtype.is_floating_point else wins


def convert(writer: Writer, value: Any, source: torch.dtype, target: torch.dtype) -> Any:
    kind = ir.VectorType(scalar_type(target), value.type.count)
    if target == torch.bool:
        return compare(writer, "!=", source, value, value.type(None)) if source != target else value
    if source.is_floating_point and target.is_floating_point:
        return (writer.fpext if target == torch.float64 else writer.fptrunc)(value, kind)
    if target.is_floating_point:
        return (writer.sitofp if source.is_signed else writer.uitofp)(value, kind)
    if source.is_floating_point:
        # What no integer holds becomes the lowest, as on x86, so that it can never pass for an index.
        whole = ir.VectorType(ir.IntType(64), kind.count)
        fits = writer.fcmp_ordered("<", writer.intrinsic("fabs", value), filled(value.type, 2.0**63))
        value, source = writer.select(fits, writer.fptosi(value, whole), filled(whole, -(2**63))), torch.int64
    if kind.element.width < value.type.element.width:
        return writer.trunc(value, kind)
    return (writer.sext if source.is_signed else writer.zext)(value, kind)


def _on_integers(writer: Writer, op: str, dtype: torch.dtype, value: Any, other: Any = None) -> Any:
    zero = value.type(None)
    match op:
        case "not":
            return writer.xor(value, filled(value.type, -1))
        case "neg":
            return writer.sub(zero, value)
        case "abs":
            return writer.select(compare(writer, "<", dtype, value, zero), writer.sub(zero, value), value)
        case "remainder":  # the processor would trap on 0, which a check reports, and may on -1
            traps = writer.icmp_unsigned("<", writer.add(other, filled(other.type, 1)), filled(other.type, 2))
            rest = writer.srem(value, writer.select(traps, filled(other.type, 1), other))
            is_off = writer.and_(
                writer.icmp_signed("!=", rest, zero), writer.icmp_signed("<", writer.xor(rest, other), zero)
            )
            return writer.select(is_off, writer.add(rest, other), rest)
    return getattr(writer, {"and": "and_", "or": "or_"}.get(op, op))(value, other)


def _on_floats(writer: Writer, op: str, dtype: torch.dtype, *values: Any) -> Any:
    if op in ("add", "sub", "mul", "div", "neg"):
        return getattr(writer, f"f{op}")(*values)
    if op in ("log1p", "expm1") or (op in ("exp", "log", "tanh") and dtype == torch.float32):
        return getattr(_Functions(writer, values[0].type), op)(*values)
    return writer.intrinsic("fabs" if op == "abs" else op, *values)


class _Functions:
    """For float32, as polynomials, since the C library would be called for each element. They are good to 3 ulp."""

    def __init__(self, writer: Writer, kind: Any) -> None:
        self.writer, self.kind, self.whole = writer, kind, ir.VectorType(ir.IntType(32), kind.count)
        self.number = functools.partial(filled, kind)

    def exp(self, x: Any) -> Any:
        if self.kind.element != ir.FloatType():
            return self.writer.intrinsic("exp", x)
        w, number = self.writer, self.number
        bounded = self._where(x, ">", -104.0, self._where(x, "<", 89.0, x, number(89.0)), number(-104.0))
        power = w.intrinsic("rint", w.fmul(bounded, number(1 / math.log(2))))
        rest = self._fma(power, number(-_LN2_LOW), self._fma(power, number(-_LN2_HIGH), bounded))
        result = self._polynomial(rest, [1 / math.factorial(degree) for degree in range(8)])
        # In two halves, so that the result overflows and underflows by itself.
        exponent = w.fptosi(power, self.whole)
        half = w.ashr(exponent, filled(self.whole, 1))
        for part in (half, w.sub(exponent, half)):
            bits = w.shl(w.add(part, filled(self.whole, 127)), filled(self.whole, 23))
            result = w.fmul(result, w.bitcast(bits, self.kind))
        return w.select(w.fcmp_unordered("uno", x, x), x, result)

    def log(self, x: Any) -> Any:
        if self.kind.element != ir.FloatType():
            return self.writer.intrinsic("log", x)
        w, number, whole = self.writer, self.number, functools.partial(filled, self.whole)
        normal = self._where(x, "<", SMALLEST_NORMAL, w.fmul(x, number(2.0**24)), x)
        bits = w.sub(w.bitcast(normal, self.whole), whole(_SQRT_HALF_BITS))
        power = w.sitofp(w.ashr(bits, whole(23)), self.kind)
        power = self._where(x, "<", SMALLEST_NORMAL, w.fsub(power, number(24.0)), power)
        fraction = w.bitcast(w.add(w.and_(bits, whole(2**23 - 1)), whole(_SQRT_HALF_BITS)), self.kind)
        ratio = w.fdiv(w.fsub(fraction, number(1.0)), w.fadd(fraction, number(1.0)))
        series = w.fmul(ratio, self._polynomial(w.fmul(ratio, ratio), [2 / odd for odd in (1, 3, 5, 7, 9)]))
        result = self._where(x, "<", math.inf, self._fma(power, number(math.log(2)), series), x)
        return self._where(x, ">", 0.0, result, self._where(x, "==", 0.0, number(-math.inf), number(math.nan)))

    def log1p(self, x: Any) -> Any:
        """The quotient makes up for what the sum with 1 has rounded away."""
        w = self.writer
        total = w.fadd(x, self.number(1.0))
        result = w.fmul(self.log(total), w.fdiv(x, w.fsub(total, self.number(1.0))))
        return self._where(total, "==", 1.0, x, self._where(x, "==", math.inf, x, result))

    def expm1(self, x: Any) -> Any:
        w, terms = self.writer, 8 if self.kind.element == ir.FloatType() else 15
        near_zero = w.fmul(x, self._polynomial(x, [1 / math.factorial(degree + 1) for degree in range(terms)]))
        return self._where(w.intrinsic("fabs", x), "<", 0.5, near_zero, w.fsub(self.exp(x), self.number(1.0)))

    def tanh(self, x: Any) -> Any:
        w = self.writer
        less_one = self.expm1(w.fmul(w.intrinsic("fabs", x), self.number(-2.0)))
        return w.intrinsic("copysign", w.fdiv(less_one, w.fadd(less_one, self.number(2.0))), x)

    def _where(self, x: Any, symbol: str, bound: float, chosen: Any, other: Any) -> Any:
        return self.writer.select(self.writer.fcmp_ordered(symbol, x, self.number(bound)), chosen, other)

    def _fma(self, *values: Any) -> Any:
        return self.writer.intrinsic("fmuladd", *values)

    def _polynomial(self, x: Any, coefficients: Sequence[float]) -> Any:
        return functools.reduce(lambda total, each: self._fma(total, x, each), map(self.number, coefficients[::-1]))

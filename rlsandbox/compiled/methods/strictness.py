"""Closes the gaps between Python and Numba that an audit could miss, because they may open for a single step.

Where Python raises, Numba may go on with an infinity or a zero. A pass of ours makes it raise too, and the loop then
takes that step in Python. What cannot be mended so is refused. Numba's compiler API is untyped, hence the many `Any`.
"""

import builtins
import math
import operator
from collections.abc import Iterator
from typing import Any

from numba import from_dtype, njit
from numba.core import analysis, ir, types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import build_definitions, find_callname, get_definition, guard
from numba.core.typed_passes import NopythonTypeInference
from numba.core.untyped_passes import IRProcessing

from rlsandbox.compiled.methods.numpy_methods import DTYPES, REPLACEMENTS
from rlsandbox.compiled.methods.resolving import ResolveNames

_NEVER_RAISE = {"isnan", "isinf", "isfinite", "fabs", "copysign", "floor", "ceil", "trunc", "frexp", "gcd"}


class StrictCompiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(ResolveNames, IRProcessing)
        passes.add_pass_after(_ActAsPython, ResolveNames)
        passes.add_pass_after(_RefuseWhatDiffers, NopythonTypeInference)
        passes.finalize()
        return [passes]


@register_pass(mutates_CFG=False, analysis_only=False)
class _ActAsPython(FunctionPass):
    _name = "act_as_python"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        entry = function.blocks[min(function.blocks)]
        flags = {name: entry.scope.redefine(f"{name}_is_bound", entry.loc) for name in _maybe_unbound(function)}
        for block in function.blocks.values():
            block.body = [new for old in block.body for new in _rewritten(old, function, block.scope, flags)]
        entry.body[:0] = [ir.Assign(ir.Const(False, entry.loc), flag, entry.loc) for flag in flags.values()]
        function._definitions = build_definitions(function.blocks)
        return True


def _maybe_unbound(function: Any) -> list[str]:
    """The variables that some path from the start reads before it assigns them."""
    reads, assigns = analysis.compute_use_defs(function.blocks)
    needed = {label: set(names) for label, names in reads.items()}
    for _ in function.blocks:  # no path needs more rounds than there are blocks
        for label, block in function.blocks.items():
            for following in block.terminator.get_targets():
                needed[label] |= needed[following] - assigns[label]
    return sorted(name for name in needed[min(function.blocks)] if not name.startswith("$"))


def _rewritten(statement: Any, function: Any, scope: Any, flags: dict[str, Any]) -> Iterator[Any]:
    place, is_assignment = statement.loc, isinstance(statement, ir.Assign)
    value: Any = statement.value if is_assignment else None

    def check(checker: Any, variable: Any) -> Iterator[Any]:
        callee = scope.make_temp(place)
        yield ir.Assign(ir.Global(checker.__name__, checker, place), callee, place)
        yield ir.Assign(ir.Expr.call(callee, [variable], (), place), scope.make_temp(place), place)

    read = statement.list_vars()
    if is_assignment:
        read.remove(statement.target)
    for variable in read:
        if variable.name in flags:
            yield from check(_require_bound, flags[variable.name])
    is_call = isinstance(value, ir.Expr) and value.op == "call"
    method: Any = guard(get_definition, function, value.func) if is_call and not (value.kws or value.vararg) else None
    is_method = isinstance(method, ir.Expr) and method.op == "getattr"
    if is_method and (replacement := REPLACEMENTS.get((method.attr, len(value.args)))):
        yield ir.Assign(ir.Global(method.attr, replacement, place), callee := scope.make_temp(place), place)
        statement.value = ir.Expr.call(callee, [method.value, *value.args], (), place)
    if is_call and guard(find_callname, function, value) != ("isinstance", "builtins"):
        for variable in [*value.args, *dict(value.kws).values()]:
            given: Any = guard(get_definition, function, variable)
            if isinstance(given, ir.Global) and given.name in DTYPES and given.value is getattr(builtins, given.name):
                given.value = DTYPES[given.name]
    yield statement
    if is_assignment and statement.target.name in flags:
        yield ir.Assign(ir.Const(True, place), flags[statement.target.name], place)
    name, module = (is_call and guard(find_callname, function, value)) or ("", "")
    if module == "math" and name not in _NEVER_RAISE:
        yield from check(_require_finite, statement.target)


@njit(forceinline=True)
def _require_bound(is_bound: bool) -> None:
    if not is_bound:
        raise UnboundLocalError("a local variable has no value")


@njit(forceinline=True)
def _require_finite(result: float) -> None:
    if not math.isfinite(result):
        raise ArithmeticError("a function of math gave no finite number")


@register_pass(mutates_CFG=False, analysis_only=True)
class _RefuseWhatDiffers(FunctionPass):
    """Looks through a method whose types are known, for what Numba would compute differently without a word."""

    _name = "refuse_what_differs"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        _refuse_what_differs(state.func_ir.blocks, state.typemap, state.args[0].methods.layout)
        return False


def _refuse_what_differs(blocks: Any, type_of: Any, layout: Any) -> None:
    for block in blocks.values():
        for assignment in block.find_insts(ir.SetAttr):
            kind, given = (
                layout.scalars.get(assignment.attr, (0, float))[1],
                types.unliteral(type_of[assignment.value.name]),
            )
            if (kind is int and isinstance(given, types.Float)) or (kind is bool and given != types.boolean):
                reason = f"self.{assignment.attr} starts as {kind.__name__}, so start it as a float, such as 0.0"
                raise TypingError(reason, loc=assignment.loc)
            if assignment.attr in layout.arrays:
                _, dtype, ndim = layout.arrays[assignment.attr]
                if given != types.Array(from_dtype(dtype), ndim, "C"):
                    reason = f"self.{assignment.attr} starts as a {ndim}-D array of {dtype}, and is given {given}"
                    raise TypingError(reason, loc=assignment.loc)
        for expression in block.find_exprs():
            inverts = expression.op == "unary" and expression.fn is operator.invert
            if inverts and isinstance(type_of[expression.value.name], types.Boolean):
                raise TypingError("to Python ~True is -2, so write `not`", loc=expression.loc)
            if _is_integer_power(expression, type_of):
                raise TypingError("a power of two integers can come out wrong, so write 2.0 ** n", loc=expression.loc)


def _is_integer_power(expression: Any, type_of: Any) -> bool:
    """To Numba, `2 ** -n` is 0 and `2 ** n` overflows."""
    if expression.op in ("binop", "inplace_binop") and expression.fn in (operator.pow, operator.ipow):
        operands = [expression.lhs, expression.rhs]
    elif expression.op == "call" and getattr(type_of[expression.func.name], "typing_key", 0) is pow:
        operands = expression.args
    else:
        return False
    base, exponent = (type_of[operand.name] for operand in operands)
    is_safe = getattr(exponent, "literal_value", -1) >= 0
    return isinstance(base, types.Integer) and isinstance(exponent, types.Integer) and not is_safe

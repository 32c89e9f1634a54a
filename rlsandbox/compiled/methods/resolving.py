"""Settles, before Numba infers any type, what a layout already knows: flags, absent parts and `super()`.

Numba then drops the branches that cannot be taken. Its compiler API is untyped, hence the many `Any`.
"""

import functools
import operator
from typing import Any

from numba.core import byteflow, interpreter, ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard

from rlsandbox.compiled.caches import compile_loops
from rlsandbox.core.accelerator import loops_of
from rlsandbox.core.definitions import contents


@register_pass(mutates_CFG=False, analysis_only=False)
class ResolveNames(FunctionPass):
    _name = "resolve_names"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        function, resolver = state.func_ir, _Resolver(state)
        assignments = [each for block in function.blocks.values() for each in block.find_insts(ir.Assign)]
        for assignment, value in [(each, resolver.resolved(each.value)) for each in assignments]:
            assignment.value = value
        function._definitions = build_definitions(function.blocks)
        return True


class _Resolver:
    def __init__(self, state: Any) -> None:
        self._definition = functools.partial(guard, get_definition, state.func_ir)
        self._methods, self._layout = state.args[0].methods, state.args[0].methods.layout
        self._self = next(state.func_ir.blocks[min(state.func_ir.blocks)].find_insts(ir.Assign)).target
        method = state.func_id.func
        cells = dict(zip(method.__code__.co_freevars, map(contents, method.__closure__ or ()), strict=True))
        self._class = cells.get("__class__")

    def resolved(self, value: Any) -> Any:
        if self._is_super(value) or (isinstance(value, ir.Global | ir.FreeVar) and self._is_base(value.value)):
            return ir.Const(None, value.loc)
        if isinstance(value, ir.Global) and (loops := loops_of(value.value)):
            return ir.Global(value.name, compile_loops(loops), value.loc)
        if not isinstance(value, ir.Expr):
            return value
        if value.op == "binop" and value.fn in (operator.is_, operator.is_not):
            return self._compared_with_none(value)
        return self._attribute(value) if value.op == "getattr" else value

    def _attribute(self, value: Any) -> Any:
        layout, holder = self._layout, self._definition(value.value)
        if self._is_super(holder):
            name = layout.overridden(value.attr, after=self._class)
            return ir.Expr.getattr(self._self, name or value.attr, value.loc) if name in layout.methods else value
        if isinstance(holder, ir.Global | ir.FreeVar) and self._is_base(holder.value):
            name = layout.overridden(value.attr, start=holder.value)
            return (
                ir.Global(value.attr, self._methods.dispatchers[name], value.loc) if name in layout.methods else value
            )
        is_flag = self._name_on_self(value) and isinstance(layout.constants.get(value.attr), bool)
        return ir.Const(layout.constants[value.attr], value.loc) if is_flag else value

    def _compared_with_none(self, comparison: Any) -> Any:
        layout, name = self._layout, self._name_on_self(self._definition(comparison.lhs))
        other, is_held = self._definition(comparison.rhs), name in layout.arrays or name in layout.parts
        if isinstance(other, ir.Const) and other.value is None and (is_held or name in layout.constants):
            return ir.Const(comparison.fn(is_held or layout.constants[name], None), comparison.loc)
        return comparison

    def _name_on_self(self, value: Any) -> str | None:
        is_attribute = isinstance(value, ir.Expr) and value.op == "getattr"
        holder = self._definition(value.value) if is_attribute else None
        return value.attr if isinstance(holder, ir.Arg) and holder.index == 0 else None

    def _is_super(self, value: Any) -> bool:
        """The name `super`, or the call `super()`."""
        if isinstance(value, ir.Expr) and value.op == "call" and not value.args:
            value = self._definition(value.func)
        return isinstance(value, ir.Global) and value.value is super and self._class is not None

    def _is_base(self, value: Any) -> bool:
        return isinstance(value, type) and value in self._layout.kind.__mro__[:-1]


def _flow_of_super(runner: Any, state: Any, instruction: Any) -> None:
    """From Python 3.12 `super().name` is one instruction, which Numba does not know. It acts as LOAD_ATTR does."""
    state.pop(), state.pop()
    runner.op_LOAD_ATTR(state, instruction)


def _meaning_of_super(reader: Any, instruction: Any, item: str, res: str) -> None:
    if instruction.arg & 2:
        raise NotImplementedError("super() takes no arguments here")
    reader.store(ir.Expr.getattr(reader.get(item), reader.code_names[instruction.arg >> 2], reader.loc), res)


for _reader, _method in ((byteflow.TraceRunner, _flow_of_super), (interpreter.Interpreter, _meaning_of_super)):
    if not hasattr(_reader, "op_LOAD_SUPER_ATTR"):
        _reader.op_LOAD_SUPER_ATTR = _method  # type: ignore[union-attr]

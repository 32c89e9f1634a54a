"""Teaches Numba what `self` is, so that an agent's own methods compile unchanged.

Neither of Numba's ready-made objects will do: a jitclass misses the disk cache, and a namedtuple cannot
do `self.count += 1`. A view is a bare pointer to the slots of a `Layout`. The arrays that it hands out
have no owner, so Numba drops their reference counting, while hooks stay free to allocate.

Numba's extension API is untyped, hence the many `Any`.
"""

import linecache
import re
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import NumbaError, TypingError
from numba.core.imputils import impl_ret_new_ref
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from rlsandbox.compiled.layout import GENERATOR_SLOTS, Layout
from rlsandbox.compiled.strictness import StrictCompiler, refuse_what_differs
from rlsandbox.core.definitions import twin_of

_SLOT = ir.IntType(64)
_GENERATOR_MEMBERS = [part if part == "state" else f"fnptr_{part}" for part in GENERATOR_SLOTS]
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
_STORED = {bool: types.int64, int: types.int64, float: types.float64}


class Program:
    """A layout with its methods handed to Numba."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.failure = ""
        """Why the innermost method did not compile. Numba's own report runs to many screens."""
        options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
        options |= {"boundscheck": True, "pipeline_class": StrictCompiler}
        self.dispatchers = {name: numba.njit(**options)(_adopted(method)) for name, method in layout.methods.items()}
        for name in layout.methods:
            _lower_method_once(name)
        _programs[layout.key] = self

    def signature(self, context: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        dispatcher = self.dispatchers[name]
        try:
            plain = tuple(map(types.unliteral, arguments))
            signature: Any = types.Dispatcher(dispatcher).get_call_type(context, plain, keywords)
            refuse_what_differs(dispatcher.overloads[signature.args].type_annotation, self.layout.scalars)
        except Exception as error:
            self.failure = self.failure or self._explain(name, error)
            raise
        return signature

    def _explain(self, name: str, error: Exception) -> str:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
        lines = [line.strip() for line in text.splitlines()]
        reason = next(
            (line for line in lines if line and not line.startswith(("Failed in", "- Resolution"))),
            type(error).__name__,
        )
        if found := re.search(r"(?:Unknown attribute|Cannot resolve setattr:) (?:'|\(Agent\w+\)\.)(\w+)", reason):
            kind = self.layout.left_out.get(found[1])
            if "Agent" in reason:
                reason = f"self.{found[1]} is a {kind}" if kind else f"setup() does not create self.{found[1]}"
        place = getattr(error, "loc", None) if isinstance(error, NumbaError) else None
        source = linecache.getline(place.filename, place.line).strip() if place and place.line else ""
        reason = re.sub(r" from '[^']*'| at 0x\w+", "", reason)[:120]
        return f"Numba cannot compile {f'`{source}` in ' if source else ''}its {name} ({reason})"


_programs: dict[str, Program] = {}
_lowered_methods: set[str] = set()


class View(types.Type):
    def __init__(self, key: str) -> None:
        self.layout_key = key
        super().__init__(name=f"Agent_{key}")

    @property
    def program(self) -> Program:
        return _programs[self.layout_key]

    def data_type(self, context: Any, name: str) -> Any:
        layout = self.program.layout
        if name in layout.scalars:
            return _SCALARS[layout.scalars[name][1]]
        if name in layout.arrays:
            _, dtype, ndim = layout.arrays[name]
            return types.Array(numba.from_dtype(dtype), ndim, "C")
        if name in layout.generators:
            return types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
        if name in layout.constants:
            return numba.typeof(layout.constants[name])
        if name in layout.properties:
            return self.program.signature(context, name, (self,), {}).return_type
        return None


register_model(View)(models.OpaqueModel)


@intrinsic(prefer_literal=True)
def view_of(typing_context: Any, slots: Any, key: Any) -> Any:
    """In compiled code: the agent whose layout has this key and was packed into these slots."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(slots)(context, builder, arguments[0]).data
        return builder.bitcast(data, cgutils.voidptr_t)

    return View(key.literal_value)(slots, key), lower


@infer_getattr
class _Attributes(AttributeTemplate):
    key = View

    def generic_resolve(self, view: View, name: str) -> Any:  # type: ignore[override]
        if name not in view.program.dispatchers or name in view.program.layout.properties:
            return view.data_type(self.context, name)

        class Method(AbstractTemplate):
            key = (View, name)

            def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
                return view.program.signature(self.context, name, (view, *arguments), keywords).as_method()

        return types.BoundFunction(Method, view)


def _call(context: Any, builder: Any, name: str, signature: Any, arguments: Any) -> Any:
    dispatcher = signature.args[0].program.dispatchers[name]
    function = context.get_function(types.Dispatcher(dispatcher), signature)
    context.add_linking_libs(getattr(function, "libs", ()))
    return impl_ret_new_ref(context, builder, signature.return_type, function(builder, arguments))


def _lower_method_once(name: str) -> None:
    if name not in _lowered_methods:
        _lowered_methods.add(name)
        lower_builtin((View, name), View, types.VarArg(types.Any))(
            lambda context, builder, signature, arguments: _call(context, builder, name, signature, arguments)
        )


def _slot(builder: Any, pointer: Any, index: int, kind: Any = _SLOT) -> Any:
    slots = builder.bitcast(pointer, _SLOT.as_pointer())
    return builder.bitcast(builder.gep(slots, [_SLOT(index)]), kind.as_pointer())


def _load_fixed(builder: Any, slot: Any) -> Any:
    """Told that no store can change it, LLVM keeps an array's shape in a register and merges its bounds checks."""
    value = builder.load(slot)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@lower_getattr_generic(View)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, view: View, pointer: Any, name: str) -> Any:
    layout = view.program.layout
    data_type = view.data_type(context.typing_context, name)
    if name in layout.scalars:
        slot, kind = layout.scalars[name]
        stored = builder.load(_slot(builder, pointer, slot, context.get_value_type(_STORED[kind])))
        return context.cast(builder, stored, _STORED[kind], data_type)
    if name in layout.arrays:
        return _array(context, builder, data_type, pointer, layout.arrays[name][0])._getvalue()
    if name in layout.generators:
        return _generator(context, builder, data_type, pointer, layout.generators[name])
    if name in layout.constants:
        return context.get_constant_generic(builder, data_type, layout.constants[name])
    return _call(context, builder, name, data_type(view), [pointer])


@lower_setattr_generic(View)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (view, given), (pointer, value) = signature.args, arguments
    layout = view.program.layout
    if name in layout.scalars:
        slot, kind = layout.scalars[name]
        stored = context.cast(builder, value, given, _STORED[kind])
        builder.store(stored, _slot(builder, pointer, slot, stored.type))
        return
    if name in layout.generators:
        generator = cgutils.create_struct_proxy(given)(context, builder, value=value)
        bits = cgutils.create_struct_proxy(_bits_type(context, given))(context, builder, value=generator.bit_generator)
        for offset, member in enumerate(_GENERATOR_MEMBERS):
            builder.store(getattr(bits, member), _slot(builder, pointer, layout.generators[name] + offset))
        return
    if name not in layout.arrays:
        raise TypingError(f"self.{name} cannot be assigned")
    # `self.traces *= 0.9` assigns the array to itself. A new array would have no owner.
    old = _array(context, builder, given, pointer, layout.arrays[name][0])
    new = context.make_array(given)(context, builder, value)
    is_other = builder.or_(
        builder.icmp_unsigned("!=", old.data, new.data), builder.icmp_signed("!=", old.nitems, new.nitems)
    )
    with builder.if_then(is_other, likely=False):
        message = f"self.{name} is given a new array, where self.{name}[:] = ... would compile"
        context.call_conv.return_user_exc(builder, TypeError, (message,))


def _array(context: Any, builder: Any, array_type: Any, pointer: Any, first: int) -> Any:
    array = context.make_array(array_type)(context, builder)
    item_size = _SLOT(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    shape = [_load_fixed(builder, _slot(builder, pointer, first + 1 + axis)) for axis in range(array_type.ndim)]
    strides: list[Any] = []
    stride = item_size
    for length in reversed(shape):
        strides.insert(0, stride)
        stride = builder.mul(stride, length)
    data = _load_fixed(builder, _slot(builder, pointer, first, array.data.type))
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array


def _generator(context: Any, builder: Any, generator_type: Any, pointer: Any, first: int) -> Any:
    generator = cgutils.create_struct_proxy(generator_type)(context, builder)
    bits = cgutils.create_struct_proxy(_bits_type(context, generator_type))(context, builder)
    for offset, member in enumerate(_GENERATOR_MEMBERS):
        setattr(bits, member, builder.load(_slot(builder, pointer, first + offset)))
    generator.bit_generator = bits._getvalue()
    return generator._getvalue()


def _bits_type(context: Any, generator_type: Any) -> Any:
    return context.data_model_manager[generator_type].get_type("bit_generator")


def _adopted(method: Any) -> Any:
    """To load a kernel from its cache, Numba imports each method's module. The user's may be gone, or be a script."""
    twin = twin_of(method)
    twin.__module__ = __name__
    return twin

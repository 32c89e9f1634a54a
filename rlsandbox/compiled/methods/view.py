"""Teaches Numba what `self` is, so that an agent's or a simulator's own methods compile unchanged.

Neither of Numba's ready-made objects will do: a jitclass misses the disk cache, and a namedtuple cannot
do `self.count += 1`. A view is a bare pointer to the slots of a `Layout`. An array that is never assigned
has no owner, so Numba drops its reference counting, while hooks stay free to allocate.

Numba's extension API is untyped, hence the many `Any`.
"""

import linecache
import operator
import re
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import NumbaError, TypingError
from numba.core.imputils import impl_ret_borrowed, impl_ret_new_ref, lower_constant
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
    typeof_impl,
)

from rlsandbox.agents.tabular.td import Undrawn
from rlsandbox.compiled.addresses import intrinsic
from rlsandbox.compiled.methods.layout import GENERATOR_SLOTS, Layout
from rlsandbox.compiled.methods.strictness import StrictCompiler
from rlsandbox.core.definitions import copy_of_function, is_library_code, mentioned_names

_SLOT = ir.IntType(64)
_GENERATOR_MEMBERS = [part if part == "state" else f"fnptr_{part}" for part in GENERATOR_SLOTS]
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
_STORED = {bool: types.int64, int: types.int64, float: types.float64}


class Methods:
    """A layout with its methods handed to Numba."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.failures: list[tuple[bool, str]] = []
        """From the innermost method out: whether it is ours, and why it failed. Numba's report runs to many screens."""
        options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
        options |= {"boundscheck": True, "pipeline_class": StrictCompiler}
        self.dispatchers = {name: numba.njit(**options)(_adopted(method)) for name, method in layout.methods.items()}
        for name in layout.methods:
            _lower_method_once(name)
        _methods_by_key[layout.key] = self

    def signature(self, context: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        dispatcher = self.dispatchers[name]
        try:
            plain = tuple(map(types.unliteral, arguments))
            signature: Any = types.Dispatcher(dispatcher).get_call_type(context, plain, keywords)
        except Exception as error:
            self.failures.append((is_library_code(self.layout.methods[name]), self._explain(name, error)))
            raise
        return signature

    def _explain(self, name: str, error: Exception) -> str:
        reason, mentioned = first_reason(error), mentioned_names(self.layout.methods[name].__code__)
        name, kinds = (
            name.partition("__")[0],
            [kind for each, kind in self.layout.left_out.items() if each in mentioned],
        )
        if "torch" in mentioned or any(hasattr(kind, "requires_grad_") for kind in kinds):
            return f"its {name} uses PyTorch outside a traced method"
        if found := re.search(r"(?:Unknown attribute|Cannot resolve setattr:) (?:'|\(Self_\w+\)\.)(\w+)", reason):
            kind = self.layout.left_out.get(found[1])
            if "Self_" in reason:
                reason = f"self.{found[1]} is a {kind.__name__}" if kind else f"setup() does not create self.{found[1]}"
        place = getattr(error, "loc", None) if isinstance(error, NumbaError) else None
        source = linecache.getline(place.filename, place.line).strip() if place and place.line else ""
        reason = re.sub(r" from '[^']*'| at 0x\w+", "", reason)[:120]
        return f"Numba cannot compile {f'`{source}` in ' if source else ''}its {name} ({reason})"


def first_reason(error: Exception) -> str:
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines()]
    reasons = (line for line in lines if line and not line.startswith(("Failed in", "- Resolution")))
    return next(reasons, type(error).__name__)


_methods_by_key: dict[str, Methods] = {}
_lowered_methods: set[str] = set()


class View(types.Type):
    def __init__(self, key: str) -> None:
        self.layout_key = key
        super().__init__(name=f"Self_{key}")

    @property
    def methods(self) -> Methods:
        return _methods_by_key[self.layout_key]

    def data_type(self, context: Any, name: str) -> Any:
        layout = self.methods.layout
        if name in layout.scalars:
            return _SCALARS[layout.scalars[name][1]]
        if name in layout.arrays:
            _, dtype, ndim = layout.arrays[name]
            return types.Array(numba.from_dtype(dtype), ndim, "C")
        if name in layout.generators:
            return types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")
        if name in layout.parts:
            _, part, is_list = layout.parts[name]
            return ViewList(part.key) if is_list else View(part.key)
        if name in layout.constants:
            return numba.typeof(layout.constants[name])
        if name in layout.properties:
            return self.methods.signature(context, name, (self,), {}).return_type
        return None


class ViewList(types.Type):
    """A pointer to a count and to the addresses of so many views."""

    def __init__(self, key: str) -> None:
        self.item_key = key
        super().__init__(name=f"List_{key}")


class Unusable(types.Type):
    """It can be handed on, and any use of it fails to compile."""


_UNUSABLE = Unusable("unusable")
typeof_impl.register(Undrawn)(lambda *_: _UNUSABLE)
lower_constant(Unusable)(lambda context, *_: context.get_dummy_value())
for _kind in (View, ViewList, Unusable):
    register_model(_kind)(models.OpaqueModel)


@intrinsic
def nothing(typing_context: Any) -> Any:
    return _UNUSABLE(), lambda context, *_: context.get_dummy_value()


@intrinsic
def _word_in(typing_context: Any, views: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.gep(builder.bitcast(arguments[0], _SLOT.as_pointer()), [arguments[1]]))

    return types.int64(views, types.int64), lower


@intrinsic
def _entry(typing_context: Any, view: Any, name: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _get(context, builder, view, arguments[0], name.literal_value)

    return view.data_type(typing_context, name.literal_value)(view, name), lower


_INLINED: Any = {"forceinline": True}


@overload(len, jit_options=_INLINED, strict=False)
def _length(value: Any) -> Any:
    if isinstance(value, View) and "__len__" in value.methods.dispatchers:
        return lambda value: value.__len__()
    return (lambda value: _word_in(value, 0)) if isinstance(value, ViewList) else None


@overload(operator.getitem, jit_options=_INLINED, prefer_literal=True, strict=False)
def _item(container: Any, index: Any) -> Any:
    if isinstance(container, View) and container.methods.layout.kind is dict:
        is_known = getattr(index, "literal_value", None) in container.methods.layout.arrays
        return (lambda container, index: _entry(container, index)) if is_known else None
    if not (isinstance(container, ViewList) and isinstance(index, types.Integer)):
        return None
    key = container.item_key

    def item(container: Any, index: Any) -> Any:
        place = index + len(container) if index < 0 else index
        if not 0 <= place < len(container):
            raise IndexError("list index out of range")
        return view_at(_word_in(container, 1 + place), key)

    return item


@intrinsic
def view_at(typing_context: Any, address: Any, key: Any) -> Any:
    """In compiled code: the object whose layout has this key, and was packed into the slots at this address."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return View(key.literal_value)(address, key), lower


@infer_getattr
class _Attributes(AttributeTemplate):
    key = View

    def generic_resolve(self, view: View, name: str) -> Any:  # type: ignore[override]
        if name not in view.methods.dispatchers or name in view.methods.layout.properties:
            return view.data_type(self.context, name)

        class Method(AbstractTemplate):
            key = (View, name)

            def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
                return view.methods.signature(self.context, name, (view, *arguments), keywords).as_method()

        return types.BoundFunction(Method, view)


def _call(context: Any, builder: Any, name: str, signature: Any, arguments: Any) -> Any:
    dispatcher = signature.args[0].methods.dispatchers[name]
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
    layout = view.methods.layout
    data_type = view.data_type(context.typing_context, name)
    if name in layout.scalars:
        slot, kind = layout.scalars[name]
        stored = builder.load(_slot(builder, pointer, slot, context.get_value_type(_STORED[kind])))
        return context.cast(builder, stored, _STORED[kind], data_type)
    if name in layout.arrays:
        is_fixed = layout.keeps_arrays or name not in layout.assigned
        return _array(context, builder, data_type, pointer, layout.arrays[name][0], is_fixed=is_fixed)
    if name in layout.parts:
        return _load_fixed(builder, _slot(builder, pointer, layout.parts[name][0], cgutils.voidptr_t))
    if name in layout.generators:
        return _generator(context, builder, data_type, pointer, layout.generators[name])
    if name in layout.constants:
        return context.get_constant_generic(builder, data_type, layout.constants[name])
    return _call(context, builder, name, data_type(view), [pointer])


@lower_setattr_generic(View)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (view, given), (pointer, value) = signature.args, arguments
    layout = view.methods.layout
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
    if layout.keeps_arrays:
        raise TypingError(f"self.{name} is given a new array, so write into it instead")
    held = view.data_type(context.typing_context, name)
    context.nrt.incref(builder, given, value)
    first, new = layout.arrays[name][0], context.make_array(given)(context, builder, value)
    old_owner = builder.load(_slot(builder, pointer, first + 1 + held.ndim, new.meminfo.type))
    for offset, part in enumerate([new.data, *cgutils.unpack_tuple(builder, new.shape), new.meminfo]):
        builder.store(part, _slot(builder, pointer, first + offset, part.type))
    context.nrt.decref(builder, types.MemInfoPointer(held.dtype), old_owner)


def _array(context: Any, builder: Any, array_type: Any, pointer: Any, first: int, *, is_fixed: bool) -> Any:
    array, load = context.make_array(array_type)(context, builder), _load_fixed if is_fixed else type(builder).load
    item_size = _SLOT(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    shape = [load(builder, _slot(builder, pointer, first + 1 + axis)) for axis in range(array_type.ndim)]
    strides: list[Any] = []
    stride = item_size
    for length in reversed(shape):
        strides.insert(0, stride)
        stride = builder.mul(stride, length)
    data = load(builder, _slot(builder, pointer, first, array.data.type))
    owner = None if is_fixed else load(builder, _slot(builder, pointer, first + 1 + len(shape), array.meminfo.type))
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=owner)
    return array._getvalue() if is_fixed else impl_ret_borrowed(context, builder, array_type, array._getvalue())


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
    duplicate = copy_of_function(method)
    duplicate.__module__ = __name__
    return duplicate

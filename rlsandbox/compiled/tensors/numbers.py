"""Python's numbers in a trace. They are tensors there, so that a schedule or a counter needs no new trace."""

import builtins
import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn import functional
from torch.utils import _pytree as pytree

from rlsandbox.compiled.tensors.recording import Recorder, untraced
from rlsandbox.core.inventory import NUMBERS, number_kind
from rlsandbox.core.spying import replaced

DTYPES = {bool: torch.int64, int: torch.int64, float: torch.float64}
"""As a program is given each kind."""

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge")
_SHOW_A_VALUE = ("__bool__", "__float__", "__int__", "__index__", "__complex__", "__format__", "__repr__", "__dlpack__")
_SCALED_BY = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


class Number(Tensor):
    """Among numbers it computes as Python does, and beside a tensor it takes that tensor's precision."""

    @classmethod
    def of(cls, tensor: Tensor) -> "Number":
        with torch._C.DisableTorchFunction():
            wide = (
                torch.float64
                if tensor.is_floating_point()
                else torch.bool
                if tensor.dtype == torch.bool
                else torch.int64
            )
            return tensor.detach().reshape(()).to(wide).as_subclass(cls)

    @property
    def kind(self) -> type:
        return float if self.is_floating_point() else bool if self.dtype == torch.bool else int

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
            if others := [each.dtype for each in tensors if not isinstance(each, Number)]:
                dtype = next((each for each in others if each.is_floating_point), torch.get_default_dtype())
                args, kwargs = pytree.tree_map_only(
                    Number, lambda each: each.to(dtype) if each.is_floating_point() else each, (args, kwargs)
                )
            return function(*args, **kwargs or {})

    def __hash__(self) -> int:
        return hash(self.tolist())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.tolist(), digits)  # type: ignore[call-overload]

    def __array_wrap__(self, array: np.ndarray, *_: Any) -> Any:
        return array[()]


def _operator(name: str, *, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(number: Number, *others: Any) -> Any:
        if not all(isinstance(other, (Number, *NUMBERS)) for other in others):
            if isinstance(others[0], Tensor):
                return getattr(Tensor, f"__{'r' * is_reflected}{name}__")(number, *others)
            return getattr(operator, name)(*(number.tolist(), *others)[:: -1 if is_reflected else 1])
        operands = (number, *others)[:: -1 if is_reflected else 1]
        kinds = [each.kind if isinstance(each, Number) else number_kind(each) for each in operands]
        dtype = torch.float64 if float in kinds or name in ("truediv", "pow") else torch.int64
        with torch._C.DisableTorchFunction():
            tensors = [
                each.to(dtype) if isinstance(each, Number) else torch.tensor(each, dtype=dtype) for each in operands
            ]
            return Number.of(getattr(operator, name)(*(each.as_subclass(Tensor) for each in tensors)))

    return apply


for _name in (*_OPERATORS, "neg", "abs"):
    setattr(Number, f"__{_name}__", _operator(_name))
for _name in _OPERATORS[:7]:
    setattr(Number, f"__i{_name}__", _operator(_name))  # as with Python's, another name keeps the old number
    setattr(Number, f"__r{_name}__", _operator(_name, is_reflected=True))


@contextlib.contextmanager
def values_kept_from_python(recorder: Recorder, on_gradient: Callable[[], None]) -> Iterator[None]:
    """PyTorch tells a recorder nothing of these ways out of a tensor, so they are patched while it listens."""
    thread = threading.get_ident()

    def patched(original: Callable[..., Any], in_a_trace: Callable[..., Any]) -> Callable[..., Any]:
        def method(*arguments: Any, **keywords: Any) -> Any:
            is_traced = threading.get_ident() == thread and torch._C._len_torch_dispatch_stack()
            return in_a_trace(original, *arguments, **keywords) if is_traced else original(*arguments, **keywords)

        return method

    def guarded(original: Callable[..., Any], tensor: Tensor, *arguments: Any, **keywords: Any) -> Any:
        recorder.guard(tensor)
        with untraced():
            return original(tensor, *arguments, **keywords)

    def item(original: Callable[..., Any], tensor: Tensor) -> Any:
        return Number.of(tensor) if tensor.numel() == 1 else original(tensor)

    def scaled(keyword: str) -> Callable[..., Any]:
        def by_a_number(original: Callable[..., Any], tensor: Tensor, *others: Any, **keywords: Any) -> Any:
            if isinstance(keywords.get(keyword), Number) and others:
                others = (others[0] * keywords.pop(keyword), *others[1:])
            return original(tensor, *others, **keywords)

        return by_a_number

    def refused(original: Callable[..., Any], *_: Any, **__: Any) -> None:
        raise recorder.refuse("prints or stops, which compiled code would not. Do that in learn or in metrics")

    def one_hot(original: Callable[..., Any], tensor: Tensor, num_classes: int = -1) -> Any:
        """PyTorch's own checks its indices in Python."""
        if num_classes < 0:
            return original(tensor)
        return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor[..., None], 1)

    def read_gradient(original: Callable[..., Any], tensor: Tensor) -> Any:
        on_gradient()
        return original(tensor)

    methods: dict[str, Callable[..., Any]] = dict.fromkeys((*_SHOW_A_VALUE, "tolist", "numpy"), guarded) | {
        "item": item
    }
    methods |= {name + suffix: scaled(keyword) for name, keyword in _SCALED_BY.items() for suffix in ("", "_")}
    patches: list[tuple[Any, str, Any]] = [
        (Tensor, name, patched(getattr(Tensor, name), how)) for name, how in methods.items()
    ]
    gradient: Any = Tensor.grad
    patches += [
        (Tensor, "grad", property(patched(gradient.__get__, read_gradient), gradient.__set__)),
        (functional, "one_hot", patched(functional.one_hot, one_hot)),
        (builtins, "print", patched(print, refused)),
        (sys, "breakpointhook", patched(sys.breakpointhook, refused)),
        (Distribution, "_validate_args", False),  # it checks its arguments in Python, which audits still do
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(replaced(*patch))
        yield

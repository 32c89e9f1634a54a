"""Takes a method's arguments or its result apart into the tensors and numbers that vary, and a signature."""

import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

LEAF, OBJECT = "leaf", "object"
_FLOATS, _FIXED = (float, np.floating), (bool, int, str, type(None), np.integer, np.bool_)


class Flattened:
    __slots__ = ("containers", "leaves", "objects", "signature")

    def __init__(self, value: Any) -> None:
        self.leaves: list[Any] = []
        """Tensors, arrays and floats."""
        self.objects: list[Any] = []
        """Anything else that is not plain, such as a layer. It is watched as the method's owner is."""
        self.containers: list[Any] = []
        """The lists and dicts, and those of the namespaces."""
        self.signature = self._take(value)

    @classmethod
    def of_call(cls, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> "Flattened":
        return cls((arguments, keywords) if keywords else (arguments,))

    def _take(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, np.ndarray):
            self.leaves.append(value)
            return LEAF, value.dtype, value.shape, value.flags.c_contiguous or value.strides
        if isinstance(value, tuple):
            return type(value), None, *map(self._take, value)
        if isinstance(value, Tensor) and not value.requires_grad:
            self.leaves.append(value)
            return LEAF, value.dtype, value.shape, value.is_contiguous() or value.stride(), value.is_cpu
        if isinstance(value, _FLOATS):
            self.leaves.append(float(value))
            return (LEAF,)
        if isinstance(value, _FIXED):
            return None, type(value), value
        if type(value) is list:
            self.containers.append(value)
            return list, None, *map(self._take, value)
        if type(value) is dict or isinstance(value, types.SimpleNamespace):
            self.containers.append(entries := value if type(value) is dict else vars(value))
            return type(value), tuple(entries), *map(self._take, entries.values())
        self.objects.append(value)
        return OBJECT, type(value)


def rebuilt(signature: Any, leaves: Iterator[Any], objects: Iterator[Any]) -> Any:
    kind = signature[0]
    if kind is None or isinstance(kind, str):
        return signature[2] if kind is None else next(leaves if kind == LEAF else objects)
    keys, items = signature[1], [rebuilt(each, leaves, objects) for each in signature[2:]]
    if keys is None:
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    whole = kind.__new__(kind)
    (whole if kind is dict else vars(whole)).update(zip(keys, items, strict=True))
    return whole

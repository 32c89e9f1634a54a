"""Notices, within microseconds, when anything that compiled code took for granted has changed."""

import functools
import itertools
import operator
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from rlsandbox.core.inventory import ABSENT, Inventory, Place

_facts_of = operator.attrgetter("shape", "requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class Watch:
    """Over an inventory's places, containers and tensors, and the contents of `arrays`. It keeps no tensor alive."""

    def __init__(self, inventory: Inventory, arrays: Iterable[np.ndarray] = ()) -> None:
        tensors = {id(tensor) for _, tensor in inventory.tensors}
        # A layer's tables are watched for what they hold. Nobody replaces them, and they are most of its attributes.
        places = [each for each in zip(inventory.places, inventory.values, strict=True) if not _is_table(each[0])]
        places.sort(key=lambda each: id(each[1]) in tensors)
        self._getters, self._keys = [place.getter() for place, _ in places], [place.key for place, _ in places]
        self._held = [value for _, value in places if id(value) not in tensors]
        self._held_tensors = [weakref.ref(value) for _, value in places[len(self._held) :]]
        self._empty = [container for _, container in inventory.containers if not container]
        self._filled = [container for _, container in inventory.containers if container]
        self._lengths = list(map(len, self._filled))
        self._sets = [(each, set(each)) for each in self._filled if isinstance(each, set)]
        self._arrays = [(array, array.tobytes()) for array in arrays]
        self._tensors = [weakref.ref(tensor) for _, tensor in inventory.tensors]
        self._tensor_facts = self._current_tensor_facts()
        self._storages = [tensor.untyped_storage() for _, tensor in inventory.tensors]  # so none takes their addresses

    def is_unchanged(self) -> bool:
        now = map(operator.call, self._getters, self._keys, itertools.repeat(ABSENT))
        return (
            not any(self._empty)
            and list(map(len, self._filled)) == self._lengths
            and all(map(operator.is_, now, itertools.chain(self._held, map(operator.call, self._held_tensors))))
            and self._current_tensor_facts() == self._tensor_facts
            and not (self._sets and any(each != old for each, old in self._sets))
            and not (self._arrays and any(array.tobytes() != old for array, old in self._arrays))
        )

    def _current_tensor_facts(self) -> list[Any]:
        if not (tensors := list(map(operator.call, self._tensors))):
            return []
        kind = sys.modules["torch"].Tensor
        return [*map(kind.data_ptr, tensors), *map(kind.stride, tensors), *map(_facts_of, tensors)]


def _is_table(place: Place) -> bool:
    return isinstance(place.holder, dict) and "_forward_hooks" in place.holder and place.key in _tables_of_a_layer()


@functools.cache
def _tables_of_a_layer() -> set[str]:
    return {name for name, value in vars(sys.modules["torch"].nn.Module()).items() if isinstance(value, dict | set)}

"""Notices, within microseconds, when anything that compiled code took for granted has changed."""

import gc
import operator
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numba.core import types

from rlsandbox.compiled.caches import cached_njit
from rlsandbox.core.inventory import ABSENT, Inventory, Reads

_size_of = types.ExternalFunction("PyObject_Size", types.intp(types.intp))
_entry_of = types.ExternalFunction("PyDict_GetItem", types.intp(types.intp, types.intp))
_item_of = types.ExternalFunction("PyList_GetItem", types.intp(types.intp, types.intp))

_SIZE, _ENTRY, _ITEM = range(3)
_hooks_of = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


class Watch:
    """Over an inventory's places, containers and tensors, and the contents of `arrays`. It keeps no tensor alive."""

    def __init__(self, inventory: Inventory, arrays: Iterable[np.ndarray] = (), *, autograd: bool = True) -> None:
        containers = [each for _, each in inventory.containers] + inventory.empty
        rows, self._attributes = [(_SIZE, id(each), 0, len(each)) for each in containers], []
        for place, value in zip(inventory.places, inventory.values, strict=True):
            holder = gc.get_referents(vars(place.holder))[0] if isinstance(place.holder, type) else place.holder
            if isinstance(holder, dict):
                rows.append((_ENTRY, id(holder), id(place.key), 0 if value is ABSENT else id(value)))
            elif isinstance(holder, list):
                rows.append((_ITEM, id(holder), place.key, id(value)))
            else:
                self._attributes.append((place.getter(), place.key, id(value)))
        self._rows = np.array(rows, np.intp).reshape(-1, 4)
        tensors = [tensor for _, tensor in inventory.tensors]
        self._tensors = _TensorWatch(tensors, autograd=autograd) if tensors else None
        # Ids stand for the objects, so these must stay alive. A tensor need not, as a weak reference tells its end.
        unheld = set(map(id, tensors))
        self._alive = containers, inventory.places, [value for value in inventory.values if id(value) not in unheld]
        self._sets = [(each, set(each)) for each in containers if isinstance(each, set) and each]
        self._arrays = [(array, array.tobytes()) for array in arrays]

    def is_unchanged(self) -> bool:
        for get, key, expected in self._attributes:
            if id(get(key, ABSENT)) != expected:
                return False
        return (
            _rows_hold(self._rows)
            and (self._tensors is None or self._tensors.is_unchanged())
            and not (self._sets and any(each != old for each, old in self._sets))
            and not (self._arrays and any(array.tobytes() != old for array, old in self._arrays))
        )


class KeptInventory:
    """A short run takes dozens of snapshots of the same objects, and to list them takes longer than to copy them."""

    def __init__(self) -> None:
        self._kept: tuple[object, Inventory, Watch] | None = None

    def of(self, roots: Mapping[str, object], reads: Reads) -> Inventory:
        asked = [(name, id(root)) for name, root in roots.items()], reads
        if self._kept is None or self._kept[0] != asked or not self._kept[2].is_unchanged():
            self._kept = asked, (inventory := Inventory(roots, reads)), Watch(inventory)
        return self._kept[1]


class _TensorWatch:
    def __init__(self, tensors: list[Any], *, autograd: bool) -> None:
        import torch

        self._references, self._address_of = list(map(weakref.ref, tensors)), torch.Tensor.data_ptr
        self._addresses = list(map(self._address_of, tensors))
        self._storages = [tensor.untyped_storage() for tensor in tensors]  # so that no others take those addresses
        # It checks each one's type, dtype, shape, strides and need of gradients.
        self._guards = torch._C._dynamo.guards.TensorGuards(
            *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
        )
        self._trained = [tensor for tensor in tensors if tensor.requires_grad and autograd]
        self._hooks = [
            tuple(None if each is None else each.copy() for each in _hooks_of(tensor)) for tensor in self._trained
        ]

    def is_unchanged(self) -> bool:
        tensors: list[Any] = list(map(operator.call, self._references))
        return bool(
            self._guards.check(*tensors)
            and list(map(self._address_of, tensors)) == self._addresses
            and list(map(_hooks_of, self._trained)) == self._hooks
        )


@cached_njit()
def _rows_hold(rows: np.ndarray) -> bool:
    """Sizes come first, so no index is out of range. A network has hundreds of rows, too many for Python."""
    for index in range(len(rows)):
        kind, container, key = rows[index, 0], rows[index, 1], rows[index, 2]
        found = (
            _size_of(container)
            if kind == _SIZE
            else _entry_of(container, key)
            if kind == _ENTRY
            else _item_of(container, key)
        )
        if found != rows[index, 3]:
            return False
    return True

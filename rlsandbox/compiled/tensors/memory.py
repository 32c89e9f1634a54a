"""Where an owner's tensors and arrays lie, and which of them overlap."""

import bisect
import ctypes
from typing import Any

import numpy as np
from torch import Tensor

from rlsandbox.compiled.tensors.graph import extent
from rlsandbox.core.inventory import Inventory

_first_byte_of: Any = ctypes.c_char.from_buffer


def address_of(value: Any) -> int:
    if type(value) is not np.ndarray:
        return value.data_ptr() if isinstance(value, Tensor) else value.ctypes.data
    try:  # the buffer protocol is three times as quick
        return ctypes.addressof(_first_byte_of(value))
    except (TypeError, ValueError):
        return value.ctypes.data


def bounds_of(value: Any) -> tuple[int, int]:
    if isinstance(value, np.ndarray):
        return np.lib.array_utils.byte_bounds(value)
    return value.data_ptr(), value.data_ptr() + extent(value.shape, value.stride()) * value.element_size()


def count_overlaps(bounds: tuple[int, int], others: list[tuple[int, int]]) -> int:
    return sum(start < bounds[1] and bounds[0] < end for start, end in others)


class Regions:
    """Stretches of memory that do not overlap. Each holds one or more of an inventory's tensors and arrays."""

    def __init__(self, inventory: Inventory) -> None:
        bounds = [bounds_of(value) for _, value in (*inventory.tensors, *inventory.arrays)]
        self.starts: list[int] = []
        self.ends: list[int] = []
        for start, end in sorted(each for each in bounds if each[0] < each[1]):
            if self.ends and start < self.ends[-1]:
                self.ends[-1] = max(end, self.ends[-1])
            else:
                self.starts.append(start)
                self.ends.append(end)
        self._numbers: dict[int, int] = {}
        """Regions are numbered in the inventory's order, which unlike that of their addresses is always the same."""
        self.layout = [self._place(start) if start < end else None for start, end in bounds]
        """For each tensor and array, its region and its offset there."""
        self.addresses = [self.starts[index] for index in self._numbers]
        self.sizes = [self.ends[index] - self.starts[index] for index in self._numbers]

    def find(self, address: int, size: int = 1) -> tuple[int, int] | None:
        """The region that holds these bytes, and their offset in it."""
        index = bisect.bisect_right(self.starts, address) - 1
        return self._place(address) if index >= 0 and address + size <= self.ends[index] else None

    def _place(self, address: int) -> tuple[int, int]:
        index = bisect.bisect_right(self.starts, address) - 1
        return self._numbers.setdefault(index, len(self._numbers)), address - self.starts[index]

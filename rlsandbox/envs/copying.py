"""Copies of an env and of its parts that stay connected within themselves, and share nothing with the original.

Python's own copies turn an array's view into an array apart, and leave a closure or `items.append` with the original.
"""

import copy
import io
import types
from collections import deque
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle

from rlsandbox.core.definitions import contents, copy_of_function, is_library_code
from rlsandbox.core.reach import held_by


def deep_copy(value: Any, copies: dict[int, Any], *, past_ez_pickle: bool = False) -> Any:
    """`copies` is as in `copy.deepcopy`. An `EzPickle` object is built anew, unless `past_ez_pickle` is set."""
    held = list(held_by(value, until=copies))
    closures = [each for each in held if isinstance(each, types.FunctionType) and each.__closure__]
    closures = [each for each in closures if not is_library_code(each)]
    by_arguments = [each for each in held if isinstance(each, EzPickle) and past_ez_pickle]
    # Each begins blank and is filled last, as it may lead back to anything.
    copies |= {id(each): object.__new__(type(each)) for each in by_arguments}
    for function in closures:
        cells = (copies.setdefault(id(cell), types.CellType()) for cell in function.__closure__ or ())
        copies[id(function)] = copy_of_function(function, tuple(cells))
    known = copies.keys() | map(id, held)
    for each in held:
        if _is_view(each) and id(each.base) in known:
            copies[id(each)] = _view_of(copy.deepcopy(each.base, copies), *_place_of(each))
        elif isinstance(each, types.BuiltinMethodType) and isinstance(
            each.__self__, list | dict | set | deque | np.ndarray
        ):
            copies[id(each)] = getattr(copy.deepcopy(each.__self__, copies), each.__name__)
    for each in by_arguments:
        vars(copies[id(each)]).update({name: copy.deepcopy(part, copies) for name, part in vars(each).items()})
    for cell in (cell for function in closures for cell in function.__closure__ or ()):
        copies[id(cell)].cell_contents = copy.deepcopy(contents(cell), copies)
    return copy.deepcopy(value, copies)


def pickled(env: Any) -> bytes:
    held = {id(each) for each in held_by(env)}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if _is_view(value) and id(value.base) in held:
                return _view_of, (value.base, *_place_of(value))
            return super().reducer_override(value)

    Pickler(file := io.BytesIO(), protocol=4).dump(env)  # under protocol 5, every array comes back as a view
    return file.getvalue()


def _is_view(value: object) -> bool:
    is_plain = type(value) is np.ndarray and not value.dtype.hasobject
    return is_plain and type(base := getattr(value, "base", None)) is np.ndarray and base.flags.c_contiguous


def _place_of(view: Any) -> tuple[Any, ...]:
    return view.shape, view.dtype, view.ctypes.data - view.base.ctypes.data, view.strides


def _view_of(base: np.ndarray, shape: Any, dtype: np.dtype, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, base, offset, strides)

"""Compiles a function for some layouts, once, and keeps it in Numba's disk cache."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
from numba import from_dtype, typeof
from numba.core import event, types
from numba.core.errors import NumbaWarning
from numba.extending import register_jitable

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.caches import cached_njit
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.compiled.methods.view import Methods, first_reason
from rlsandbox.core.fingerprints import digest

_kernels: dict[tuple[Any, ...], Any] = {}


def kernel_for(make: Callable[..., Callable[..., Any]], layouts: Sequence[Layout], signature: Any) -> Any:
    """`make` gives a function for the layouts' keys. It is compiled once, and kept on disk."""
    keys = [layout.key for layout in layouts]
    if (entry := (make, *keys, signature)) not in _kernels:
        methods, function = [Methods(part) for layout in layouts for part in layout.with_parts()], make(*keys)
        # Numba names its cache files after the function. With a name for each key, none is ever stale or shared.
        function.__qualname__ = "_".join([function.__name__, digest(keys, str(signature))])
        kernel: Any = cached_njit(nogil=True, error_model="numpy")(function)
        try:
            with (
                event.install_listener("numba:compile", _Notice()),
                warnings.catch_warnings(action="ignore", category=NumbaWarning),
                mock.patch("numba.np.arrayobj.raise_with_shape_context", _refuse_shapes, create=True),
            ):
                kernel.compile(signature)
            kernel.disable_compile()
            _kernels[entry] = kernel
        except OSError:
            raise
        except Exception as error:  # Numba raises more than its own errors at code that it does not know
            failures = [failure for each in reversed(methods) for failure in each.failures]
            failures.append((True, f"Numba cannot compile it ({first_reason(error)})"))
            _kernels[entry] = min(failures, key=lambda failure: failure[0])[1]  # the user can only mend their own
    if isinstance(found := _kernels[entry], str):
        raise NotCompilableError(found)
    return found


@register_jitable
def _refuse_shapes(given: tuple[int, ...], needed: tuple[int, ...]) -> None:
    """Numba takes two seconds to compile its own message, and Python takes a failed step again to give its own."""
    raise ValueError("an array of another shape is assigned")


class _Notice(event.Listener):
    """A cold cache costs seconds, in which the user would otherwise see nothing."""

    was_given = False

    def on_start(self, _: Any) -> None:
        if not _Notice.was_given:
            _Notice.was_given = True
            print("Compiling. That takes a few seconds, and is kept for later launches.", file=sys.stderr, flush=True)

    def on_end(self, _: Any) -> None:
        pass


def types_of(*arguments: Any) -> tuple[Any, ...]:
    """Arrays must be contiguous and writable."""
    return tuple(
        _array_type(each.dtype, each.ndim) if isinstance(each, np.ndarray) else typeof(each) for each in arguments
    )


@functools.cache
def _array_type(dtype: np.dtype[Any], ndim: int) -> Any:
    return types.Array(from_dtype(dtype), ndim, "C")

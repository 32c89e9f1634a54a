"""Where compiled code is kept. To load it is to run it, so never in a folder that another user can write to."""

import atexit
import contextlib
import functools
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast
from unittest import mock

import numba
from numba.core.caching import FunctionCache

from rlsandbox.core.definitions import copy_of_function
from rlsandbox.core.sources_on_disk import own_source_digest

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def cached_njit(**options: Any) -> Callable[[FunctionT], FunctionT]:
    """Like `njit(cache=True)`, but a cache that is damaged, full or read-only costs only the time to compile."""

    def decorate(function: FunctionT) -> FunctionT:
        # Numba notices an edit only in the function's own file, and not in those of the functions that it calls.
        renamed = copy_of_function(cast(Any, function))
        renamed.__qualname__ = f"{function.__qualname__}_{own_source_digest('compiled')}"
        compiled: Any = numba.njit(**options)(renamed)
        with contextlib.suppress(RuntimeError, OSError):  # with no place at all, it runs uncached
            compiled._cache = _cache_for(renamed)
        return cast(FunctionT, compiled)

    return decorate


class _TolerantCache(FunctionCache):
    """After any failure it forgets the function's entries, so that they are compiled and written anew."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._forgetting_on_failure():
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with self._forgetting_on_failure():
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def _forgetting_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # a damaged pickle can raise anything
            # Numba writes the index before the data, so after a failed write the index may name other, older code.
            with contextlib.suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def _cache_for(function: Callable[..., Any]) -> _TolerantCache:
    try:
        return _TolerantCache(function)  # type: ignore[no-untyped-call]
    except RuntimeError:  # neither the install nor the home folder can be written to
        with mock.patch.object(numba.config, "CACHE_DIR", str(private_folder(tempfile.gettempdir()) / "numba")):
            return _TolerantCache(function)  # type: ignore[no-untyped-call]


@functools.cache
def private_folder(parent: str) -> Path:
    """The user's own folder in `parent`. If that name is not safe to use, a new folder that ends with the process."""
    folder = Path(parent, "rlsandbox-cache" if sys.platform == "win32" else f"rlsandbox-cache-{os.getuid()}")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            return folder
    folder = Path(tempfile.mkdtemp(prefix="rlsandbox-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _is_private(folder: Path) -> bool:
    if sys.platform == "win32":  # each user has a temporary folder of their own
        return True
    found = folder.lstat()  # a link is not followed
    others_may_write = found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not others_may_write


@functools.cache
def compile_loops(function: FunctionT, checks_indices: bool = True) -> FunctionT:
    return cached_njit(boundscheck=checks_indices)(function)

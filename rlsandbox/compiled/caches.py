"""Where compiled code is kept. To load it is to run it, so never in a folder that another user can write to."""

import atexit
import contextlib
import functools
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast
from unittest import mock

import numba

from rlsandbox.core.definitions import copy_of_function
from rlsandbox.core.sources_on_disk import own_source_digest

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

NO_NEW_ARRAYS = {"_nrt": False}
"""For a function that makes none. It then counts no references, which would take a tenth of a small update."""


def cached_njit(**options: Any) -> Callable[[FunctionT], FunctionT]:
    """`njit(cache=True)`, which also works where neither the install nor the home folder can be written to."""

    def decorate(function: FunctionT) -> FunctionT:
        # Numba notices an edit only in the function's own file, and not in those of the functions that it calls.
        renamed = copy_of_function(cast(Any, function))
        renamed.__qualname__ = f"{function.__qualname__}_{own_source_digest('compiled')}"
        jit = numba.njit(cache=True, **options)
        try:
            return cast(FunctionT, jit(renamed))
        except RuntimeError:  # Numba has found no place
            with mock.patch.object(numba.config, "CACHE_DIR", str(private_folder(tempfile.gettempdir()) / "numba")):
                return cast(FunctionT, jit(renamed))

    return decorate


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

"""The data files that a run reads. They decide its results as its code does."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from rlsandbox.core.sources_on_disk import file_digest, is_library_file

_MOST_FILES = 200
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_OWN_BUSINESS = ("importlib", "rlsandbox.compiled", "rlsandbox.core", "rlsandbox.records", "rlsandbox.runner")
"""What these open is code, caches and results."""
_listeners: dict[int, dict[str, bool]] = {}
"""For each listening thread: the paths that it has opened, and whether only for reading."""


@contextlib.contextmanager
def noting_files_read() -> Iterator[dict[str, str]]:
    """Gives a dict, which after the block holds a digest for each file or folder that it read and did not write."""
    _start_listening()
    digests: dict[str, str] = {}
    thread = threading.get_ident()
    outer, opened = _listeners.pop(thread, None), _listeners.setdefault(thread, {})
    try:
        yield digests
    finally:
        del _listeners[thread]
        if outer is not None:
            outer |= {path: was_only_read and outer.get(path, True) for path, was_only_read in opened.items()}
            _listeners[thread] = outer
        files = sorted(path for path, was_only_read in opened.items() if was_only_read and _is_data(Path(path)))
        digests |= {path: file_digest(Path(path)) for path in files[:_MOST_FILES]}


@functools.cache
def _start_listening() -> None:
    sys.addaudithook(_record_info)  # Python has no way to take one out again


def _record_info(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (opened := _listeners.get(threading.get_ident())) is None:
        return
    file, flags = arguments[0], arguments[2] if event == "open" else os.O_RDONLY
    if isinstance(file, str | bytes | os.PathLike) and not _reader().startswith(_OWN_BUSINESS):
        name = os.fsdecode(file)
        if event == "sqlite3.connect" and name.startswith("file:"):
            name = url2pathname(urlsplit(name).path)
        path = os.path.abspath(name)  # noqa: PTH100 (it also takes out "..", and touches no disk)
        opened[path] = opened.get(path, True) and not flags & (os.O_WRONLY | os.O_RDWR)


def _reader() -> str:
    """The innermost module on the stack that is rlsandbox's or the import system's."""
    frame = sys._getframe(1).f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith(("rlsandbox.", "importlib")):
        frame = frame.f_back
    return frame.f_globals["__name__"] if frame else ""


def _is_data(path: Path) -> bool:
    """Code has fingerprints of its own, which a comment does not change."""
    is_code = path.suffix in (".py", ".pyc") or is_library_file(str(path))
    return not is_code and path.parts[1:2] not in (("proc",), ("sys",), ("dev",)) and (path.is_file() or path.is_dir())

"""The user's own code, named as `path/to/file.py:name` or `module:name`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from rlsandbox.core.errors import InputError, suggestion


def find_in(location: str, name: str, kind: str) -> Any:
    """`kind` is what the messages call it, such as "class"."""
    module = import_own(location)
    if not hasattr(module, name):
        known = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise InputError(f"{location} has no {kind} {name!r}. {suggestion(name, known) if known else ''}".rstrip())
    return getattr(module, name)


def import_own(location: str) -> ModuleType:
    """A file, or a module that is installed or lies in the current folder."""
    if not location.endswith(".py"):
        _search_too(Path.cwd())
        try:
            return importlib.import_module(location)
        except ModuleNotFoundError as error:
            raise InputError(f"cannot import {location!r}: {error}. For a file, write file.py:name.") from error
    path = Path(location).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"rlsandbox_file_{path.stem}", path)
    if spec is None or not path.is_file():
        raise InputError(f"there is no file {location}.")
    _search_too(path.parent)  # like a script, it may import its neighbours
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source: cached bytecode misses an edit made within the same second.
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f", line {lines[-1]}" if lines else ""
        raise InputError(f"cannot load {location}{place}: {type(error).__name__}: {error}") from error
    return module


def _search_too(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()

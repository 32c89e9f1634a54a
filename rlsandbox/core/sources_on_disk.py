"""Digests of files and packages as they lie on disk, and which of them are the user's own."""

import ast
import functools
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_MOST_BYTES_READ = 2**26
_KNOWN_BY_VERSION = {"numba", "numpy", "pandas", "rlsandbox", "scipy", "sklearn", "torch"}
"""Too large to read at each launch. The runner has a fingerprint for each."""
_DEPENDENCIES = _KNOWN_BY_VERSION | {
    *("PIL", "charset_normalizer", "cloudpickle", "filelock", "gymnasium", "jinja2", "joblib", "lazy_loader"),
    *("matplotlib", "openpyxl", "psutil", "pydantic", "rich", "safetensors", "stable_baselines3", "tensorboard"),
    *("threadpoolctl", "typer", "Box2D", "dask", "distributed", "huggingface_hub", "minigrid", "mujoco", "optuna"),
    *("pygame", "sb3_contrib", "soundfile", "torchjd", "transformers"),
}
"""These are libraries wherever they lie, as in an editable install or on PYTHONPATH."""


def file_digest(path: Path) -> str:
    """Of its content, for a large file of its size and time, and for a folder of the names in it."""
    try:
        status = path.stat()
        stamp = sorted(each.name for each in path.iterdir()) if path.is_dir() else (status.st_size, status.st_mtime_ns)
        content = path.read_bytes() if path.is_file() and status.st_size <= _MOST_BYTES_READ else repr(stamp).encode()
        if (log := Path(f"{path}-wal")).is_file():  # SQLite keeps a database's newest rows there
            content += log.read_bytes()
    except OSError:
        return "missing"
    return hashlib.sha256(content).hexdigest()[:16]


@functools.cache
def own_source_digest(part: str = ".") -> str:
    """Of rlsandbox, or of one of its files, as this process first saw it."""
    return _folder_digest(path) if (path := _PACKAGE / part).is_dir() else file_digest(path)


def package_digests(names: Iterable[str]) -> dict[str, str]:
    """Of the whole packages that these modules are in, and of all that the user's own among them import."""
    digests: dict[str, str] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop().partition(".")[0]
        if name in digests or name in _KNOWN_BY_VERSION or name in sys.stdlib_module_names:
            continue
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):  # made at run time, as __main__ may be
            continue
        paths = [Path(path) for path in spec.submodule_search_locations or filter(None, [spec.origin])] if spec else []
        digests[name] = " ".join(_folder_digest(path) if path.is_dir() else file_digest(path) for path in paths)
        own = [path for path in paths if not is_library_file(str(path))]
        waiting += [imported for path in own for file in _python_files(path) for imported in _imports(file)]
    return dict(sorted(digests.items()))


@functools.cache
def is_library_file(file: str) -> bool:
    path = Path(file).resolve()
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    homes = [_STANDARD_LIBRARY, _PACKAGE, *filter(None, map(home_of_dependency, (*path.parts, path.stem)))]
    return installed or any(map(path.is_relative_to, homes))


def home_of_dependency(name: str) -> Path | None:
    """The folder or the one file that this import name leads to, if rlsandbox or one of its extras depends on it."""
    try:
        spec = importlib.util.find_spec(name) if name in _DEPENDENCIES else None
    except (ImportError, ValueError):  # a stand-in that was made at run time
        return None
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).resolve().parent if spec.submodule_search_locations else Path(spec.origin).resolve()


def _python_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def _folder_digest(folder: Path) -> str:
    files = [*_python_files(folder), *sorted(folder.rglob("*.so"))]
    return hashlib.sha256(" ".join(map(file_digest, files)).encode()).hexdigest()[:16]


def _imports(file: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError):  # the run will say so, if it matters
        return []
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return modules + [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]

"""Vectors that were made before, by the content of their item and by all that went into making them."""

import contextlib
import importlib.metadata
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import huggingface_hub.constants
import numpy as np

from rlsandbox.core.errors import notices, printable
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.progress import Bar
from rlsandbox.core.sources_on_disk import own_source_digest

_LIBRARIES = ("pillow", "scipy", "soundfile", "tokenizers", "torch", "transformers")
_SAVE_SECONDS = 2.0

Keep = Callable[[str, np.ndarray], None]


def cached(
    recipe: object, keys: list[str], make: Callable[[list[str], Keep], None], title: str, notice: str = ""
) -> dict[str, np.ndarray]:
    """A vector for each of `keys` that was stored, or that `make` hands on. An interruption loses none of those.

    The `notice` and the bar are shown only if there is any to make.
    """
    versions = [importlib.metadata.version(name) for name in _LIBRARIES]
    store = _Store(digest(recipe, versions, own_source_digest("encoders")))
    vectors, unsaved, save_at = store.read(keys), {}, 0.0

    def keep(key: str, vector: np.ndarray) -> None:
        nonlocal save_at
        vectors[key] = unsaved[key] = vector.astype(np.float32)
        bar.step()
        if time.monotonic() > save_at:
            store.write(unsaved)
            unsaved.clear()
            save_at = time.monotonic() + _SAVE_SECONDS

    if missing := [key for key in keys if key not in vectors]:
        if notice:
            notices.warning(printable(notice))
        try:
            with Bar(title, len(missing), "items") as bar:
                make(missing, keep)
        finally:
            store.write(unsaved)
    return vectors


class _Store:
    """One SQLite file, which several commands can share. If it cannot be used, all is made anew."""

    def __init__(self, recipe: str) -> None:
        self._path = Path(huggingface_hub.constants.HF_ASSETS_CACHE, "rlsandbox", f"{recipe}.sqlite")
        self._has_complained = False

    def read(self, keys: list[str]) -> dict[str, np.ndarray]:
        rows = self._execute("SELECT key, vector FROM vectors WHERE key = ?", [(key,) for key in keys])
        return {key: np.frombuffer(blob, np.float32) for key, blob in rows}

    def write(self, vectors: dict[str, np.ndarray]) -> None:
        self._execute(
            "INSERT OR IGNORE INTO vectors VALUES (?, ?)", [(key, each.tobytes()) for key, each in vectors.items()]
        )

    def _execute(self, statement: str, arguments: Sequence[tuple[object, ...]]) -> list[tuple[str, bytes]]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
                return [row for each in arguments for row in database.execute(statement, each)]
        except (OSError, sqlite3.Error) as error:
            if not self._has_complained:
                remedy = "Delete it if it is damaged, or set HF_ASSETS_CACHE to another folder."
                notices.warning(printable(f"Going on without the cache {self._path}: {error}. {remedy}"))
            self._has_complained = True
            return []

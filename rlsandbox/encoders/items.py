"""A column of images, sounds or texts. Importing this needs the extra `encoders`."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.cache import Keep, cached
from rlsandbox.encoders.hub import content_key, find_model
from rlsandbox.encoders.images import Images
from rlsandbox.encoders.kinds import MAX_FILES, Encoder, ItemKind, resolved
from rlsandbox.encoders.medium import FileMedium, Medium
from rlsandbox.encoders.sounds import Sounds
from rlsandbox.encoders.texts import Texts

MEDIA: dict[ItemKind, Medium[Any]] = {medium.kind: medium for medium in (Images(), Sounds(), Texts())}
_MOST_NAMED = 50


class Embedding(NamedTuple):
    vectors: np.ndarray
    """[rows, width], with NaN where a row has no item."""
    encoder: dict[str, Any]
    """The model, its revision and the layers, for the manifest."""
    account: str


class Items:
    """`cells` are texts, or paths from `root`. Every file is read here, and all that cannot be are named at once."""

    def __init__(self, kind: ItemKind, cells: pd.Series, root: Path) -> None:
        self.kind, self.cells, self._medium = kind, cells, MEDIA[kind]
        self._sources: dict[str, Any] = {}
        self._raw: dict[str, np.ndarray] = {}
        distinct = list(cells.dropna().unique())
        if isinstance(self._medium, FileMedium):
            key_of = self._read_files(self._medium, distinct, root)
        else:
            key_of = {text: _key(text.encode(errors="surrogatepass")) for text in distinct}
            self._sources = {key_of[text]: text for text in distinct}
        self.keys = cells.map(key_of).astype("str")
        """Each row's item by its content."""

    @property
    def files(self) -> list[str]:
        """Each row's file, if the items come from files."""
        if self.cells.index.name == "file":
            return list(self.cells.index)
        return [] if self.kind == "text" else list(self.cells.fillna(""))

    @property
    def likeness(self) -> pd.Series:
        """Equal for files that look or sound the same, whatever their format and tags, and for the same words."""
        if self.kind == "text":
            return self.cells.str.casefold().str.split().str.join(" ")
        return self.keys.map({key: _key(vector.tobytes()) for key, vector in self._raw.items()})

    def raw(self) -> np.ndarray:
        """Of files: [rows, width]. A grey image's three colours are one column."""
        is_grey = self.kind == "image" and not any(
            np.ptp(each.reshape(-1, 3), axis=1).any() for each in self._raw.values()
        )
        return self._by_row(self._raw)[:, :: 3 if is_grey else 1]

    def embedded(self, chosen: Encoder) -> Embedding:
        encoder = chosen.completed(self.kind)
        files, layers = find_model(str(encoder.model)), list(encoder.chosen_layers)
        account = f"{self.cells.name!r} is embedded by {files.describe()}, layers: {', '.join(map(str, layers))}."

        def make(keys: list[str], keep: Keep) -> None:
            from rlsandbox.encoders.trunk import embed

            embed({key: self._sources[key] for key in keys}, self._medium, files, layers, keep)

        vectors = cached(
            (self.kind, files.revision, layers), list(self._sources), make, f"embedding {self.cells.name}", account
        )
        record = {"model": files.name, "revision": files.revision, "layers": layers}
        return Embedding(self._by_row(vectors), record, account)

    def preview(self, row: int) -> bytes | None:
        key = self.keys.iloc[row]
        return None if pd.isna(key) else self._medium.preview(self._sources[key])

    def _by_row(self, vectors: dict[str, np.ndarray]) -> np.ndarray:
        absent = np.full_like(next(iter(vectors.values())), np.nan)
        return np.stack([vectors.get(key, absent) for key in self.keys])

    def _read_files(self, medium: FileMedium, names: list[str], root: Path) -> dict[str, str]:
        if len(names) > MAX_FILES:
            raise InputError(f"{self.cells.name!r} names {len(names):,} files, and the limit is {MAX_FILES:,}.")
        key_of, faults = {}, {}
        for name in names:
            try:
                if not (path := resolved(root, name)).is_file():
                    raise InputError("there is no such file")
                key_of[name] = content_key(path)
                self._sources[key_of[name]] = path
            except (InputError, OSError) as error:
                faults[name] = getattr(error, "strerror", None) or str(error)
        unreadable = {}

        def make(keys: list[str], keep: Keep) -> None:
            for key in keys:
                try:
                    keep(key, medium.raw(self._sources[key]))
                except InputError as error:
                    unreadable[key] = str(error)

        self._raw = cached((self.kind, "raw"), list(self._sources), make, f"reading {self.cells.name}")
        if faults := faults | {name: unreadable[key] for name, key in key_of.items() if key in unreadable}:
            lines = [f"  {name}: {faults[name]}" for name in names if name in faults]
            more = [f"  and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
            heading = (
                f"{len(faults):,} of the {len(names):,} files in {self.cells.name!r} cannot be read from "
                f"{root.resolve()}. Mend or convert them, or take them out of the table."
            )
            raise InputError("\n".join([heading, *lines[:_MOST_NAMED], *more]))
        return key_of


def _key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]

"""What the embedding needs to know of a kind of item."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from rlsandbox.encoders.kinds import ItemKind

SourceT = TypeVar("SourceT", Path, str)


class Piece(NamedTuple):
    """As much of an item as a model takes at once."""

    key: str
    """Its item's."""
    inputs: Mapping[str, Any]
    """Tensors, as a batch of one."""
    share: float = 1.0
    """Of its item."""
    filled: float = 1.0
    """The share of its positions that come before any padding."""


class Medium(ABC, Generic[SourceT]):
    """Its methods raise InputError, with the cause alone, for an item that cannot be read."""

    kind: ClassVar[ItemKind]
    processor_class: ClassVar[str]
    """The name in transformers of what prepares a model's inputs."""

    @abstractmethod
    def pieces(self, sources: dict[str, SourceT], processor: Any, config: Any) -> Iterator[Piece]: ...

    @abstractmethod
    def preview(self, source: SourceT) -> bytes:
        """For a report: a small JPEG, the start as MP3, or the start of the text."""


class FileMedium(Medium[Path]):
    @abstractmethod
    def raw(self, source: Path) -> np.ndarray:
        """A vector that owes nothing to pretraining. Making it reads the whole file."""

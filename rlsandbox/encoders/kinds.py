"""The kinds of item that a column may hold, and the choice of an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rlsandbox.core.errors import InputError

ItemKind = Literal["image", "sound", "text"]
Layer = int | Literal["last", "middle", "mean"]

SUFFIXES: dict[ItemKind, tuple[str, ...]] = {
    "image": (
        ".jpg",
        ".jpeg",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".ppm",
        ".pgm",
        ".heic",
    ),
    "sound": (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".caf", ".m4a", ".aac"),
}
"""Some cannot be read. They are here so that such a file is named, and not passed over."""
RAW_NAMES: dict[ItemKind, str] = {"image": "raw-pixels", "sound": "raw-spectrum", "text": "tf-idf"}
"""What stands for each kind without pretraining."""
MAX_FILES = 100_000


def resolved(root: Path, cell: str) -> Path:
    """The file that a cell names. A table that was made on Windows parts folders by backslashes."""
    return root / cell.replace("\\", "/")


@dataclass(frozen=True)
class Encoder:
    """A pretrained trunk. What is left out is the default for the column's kind.

    `model` is a name on the Hugging Face Hub, NAME@REVISION, or a local folder. `layers` is one layer or several, side
    by side: a number (0 is the input's own embedding, and -1 the top block), "last", "middle", or the "mean" of all.
    """

    model: str | None = None
    layers: str | int | Sequence[Layer] | None = None

    def __post_init__(self) -> None:
        for layer in self.chosen_layers or ([] if self.layers is None else [self.layers]):
            if type(layer) is not int and layer not in ("last", "middle", "mean"):
                raise InputError(f"A layer is a whole number, 'last', 'middle' or 'mean', not {layer!r}.")

    @property
    def chosen_layers(self) -> tuple[Layer, ...]:
        given: Any = () if self.layers is None else self.layers
        if isinstance(given, str):
            given = [
                int(word) if word.removeprefix("-").isdecimal() else word for word in given.replace(" ", "").split(",")
            ]
        return tuple(given) if isinstance(given, Sequence) else (given,)

    def completed(self, kind: ItemKind) -> "Encoder":
        usual = DEFAULTS[kind]
        model = usual.model if self.model is None else str(self.model)
        return Encoder(model, self.chosen_layers or usual.chosen_layers)


DEFAULTS: dict[ItemKind, Encoder] = {
    "image": Encoder("facebook/dinov2-small", ("middle", "last")),
    "sound": Encoder("facebook/wav2vec2-base-960h", "mean"),
    "text": Encoder("intfloat/e5-small-v2", "mean"),
}
"""A model's last layer is bent to the task that it was trained on, so earlier ones often transfer better."""

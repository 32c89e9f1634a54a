"""Free text, in pieces that fit the model, so that the end of a long one counts too."""

from collections.abc import Iterator
from typing import Any

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.medium import Medium, Piece

PIECE_TOKENS = 256
PREVIEW_CHARACTERS = 300


class Texts(Medium[str]):
    kind = "text"
    processor_class = "AutoTokenizer"

    def pieces(self, sources: dict[str, str], processor: Any, config: Any) -> Iterator[Piece]:
        import torch

        if len(processor) <= len(processor.all_special_tokens):  # it would read every word as unknown
            raise InputError("it has no vocabulary")
        most = min(PIECE_TOKENS, processor.model_max_length, getattr(config, "max_position_embeddings", PIECE_TOKENS))
        for key, text in sources.items():
            pieces = processor(text, truncation=True, max_length=most, return_overflowing_tokens=True)["input_ids"]
            tokens = sum(map(len, pieces))
            yield from (Piece(key, {"input_ids": torch.tensor([ids])}, len(ids) / tokens) for ids in pieces)

    def preview(self, source: str) -> bytes:
        return (source if len(source) <= PREVIEW_CHARACTERS else f"{source[:PREVIEW_CHARACTERS]}…").encode()

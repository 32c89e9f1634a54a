"""The stock encoders as modules, from a batch of observations to a batch of states. They check nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.errors import InputError
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.encoders import ArrayEncoder, IndexEncoder, OneHot
from rlsandbox.envs.parts import Part
from rlsandbox.envs.scaling import Scaling
from rlsandbox.envs.tiles import TileEncoder


def encoder_module(encoder: Any) -> nn.Module:
    for kind, module in ((IndexEncoder, _Rows), (TileEncoder, _Tiles), (ArrayEncoder, _Inputs)):
        if isinstance(encoder, kind) and is_stock(encoder, f"{kind.__name__}.__call__"):
            return module(encoder)  # type: ignore[arg-type]
    raise InputError("its own make_encoder is Python, which a module cannot hold")


class Constants(nn.Module):
    """Holds copies of arrays as buffers, so that they move and are saved with the module."""

    def __init__(self, **arrays: Any) -> None:
        super().__init__()
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(np.asarray(array)))

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)


class _Values(Constants):
    def __init__(self, parts: Sequence[Part], **arrays: Any) -> None:
        super().__init__(**arrays)
        self.paths, self.sizes = [part.path for part in parts], [len(part.low) for part in parts]

    def parts(self, observations: Any) -> list[Tensor]:
        """Each as [batch, dimensions]. A Dict's or a Tuple's parts are batched one by one, as in a vector env."""
        parts = []
        for path, size in zip(self.paths, self.sizes, strict=True):
            part = observations
            for key in path:
                part = part[key]
            part = torch.as_tensor(part)
            parts.append(part.reshape(part.shape[0], size).double())
        return parts


class _Rows(_Values):
    def __init__(self, encoder: IndexEncoder) -> None:
        edges = [own for own, _, _ in encoder.dimensions]
        counts = np.array([len(own) + 1 for own in edges])
        are_even = np.array([isinstance(own, range) for own in edges])  # those of a discrete part, which may be many
        padded = np.full((len(edges), counts[~are_even].max(initial=1) - 1), np.inf)
        for row in np.flatnonzero(~are_even):
            padded[row, : len(edges[row])] = edges[row]
        lows = np.concatenate([part.low for part in encoder.parts])
        strides = counts[::-1].cumprod()[::-1] // counts
        super().__init__(encoder.parts, edges=padded, are_even=are_even, lows=lows, strides=strides)

    def forward(self, observations: Any) -> Tensor:
        values = torch.cat(self.parts(observations), dim=1)
        bins = torch.where(self.are_even, (values - self.lows).long(), (values[:, :, None] >= self.edges).sum(dim=2))
        return (bins * self.strides).sum(dim=1)  # type: ignore[no-any-return]


class _Tiles(_Values):
    def __init__(self, encoder: TileEncoder) -> None:
        arrays = {name: getattr(encoder, name) for name in ("low", "high", "scale", "offsets", "strides", "firsts")}
        super().__init__(encoder.parts, **arrays)
        self.tiling_size = encoder.tiling_size

    def forward(self, observations: Any) -> Tensor:
        values = torch.cat(self.parts(observations), dim=1).clamp(self.low, self.high)
        cells = (((values - self.low) * self.scale)[:, None] + self.offsets).long()
        return self.firsts + (cells * self.strides).sum(dim=2) % self.tiling_size  # type: ignore[no-any-return]


class _Inputs(_Values):
    def __init__(self, encoder: ArrayEncoder) -> None:
        hot = {f"offsets{index}": each.offsets for index, each in enumerate(encoder.pieces) if isinstance(each, OneHot)}
        scaling = encoder.scaling or Scaling.none(1)
        super().__init__([piece.part for piece in encoder.pieces], **hot, **scaling._asdict())
        self.hot_sizes = [each.size if isinstance(each, OneHot) else 0 for each in encoder.pieces]
        self.shape = encoder.shape

    def forward(self, observations: Any) -> Tensor:
        pieces = self.parts(observations)
        for index, (values, size) in enumerate(zip(pieces, self.hot_sizes, strict=True)):
            if size:
                places = values.long() + getattr(self, f"offsets{index}")
                pieces[index] = values.new_zeros(values.shape[0], size).scatter(1, places, 1)
        inputs = (torch.cat(pieces, dim=1) - self.centre) * self.scale
        inside = inputs.clamp(-self.limit, self.limit)
        states: Tensor = inside + inputs.sign() * (inputs - inside).abs().log1p()
        return states.float().reshape(-1, *self.shape)

"""Operations written in terms of lowered ones. Most come from PyTorch, and these are the ones that it lacks.

One that returns NotImplemented, or that uses an operation which is not lowered, is called in PyTorch as a whole.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import core_aten_decompositions, get_decompositions

aten = torch.ops.aten

FOR_EACH: dict[str, Any] = {f"_foreach_{name}": getattr(Tensor, name) for name in ("add_", "mul_", "lerp_", "copy_")}
"""Operations on lists of tensors, each with the one that it applies to each."""
FOR_EACH["_foreach_norm"] = torch.linalg.vector_norm

_LARGEST_PATCHES = 2**21
"""Elements. A convolution whose patches hold more is quicker in PyTorch."""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = "_softmax _log_softmax native_layer_norm_backward addmm elu gelu leaky_relu hardtanh constant_pad_nd"
    further += " embedding embedding_dense_backward nll_loss_forward nll_loss_backward index_add logsumexp"
    table: dict[Any, Any] = dict(core_aten_decompositions()) | dict(
        get_decompositions([getattr(aten, name) for name in further.split()])
    )
    # With tensors for its ends, PyTorch's own rounds whole numbers otherwise than the real one.
    table = {op: each for op, each in table.items() if op.overloadpacket not in (aten.linspace, aten.logspace)}
    return table | {
        aten.addmm.default: lambda bias, a, b, **scales: NotImplemented if scales else a.mm(b) + bias,
        aten.mv.default: lambda matrix, vector: (matrix * vector).sum(1),
        aten.dot.default: lambda a, b: (a * b).sum(),
        aten.relu.default: lambda x: x.clamp(min=0),
        aten.threshold_backward.default: lambda gradient, x, threshold: torch.where(x <= threshold, 0, gradient),
        aten.reciprocal.default: lambda x: torch.ones((), dtype=x.dtype) / x,
        aten.rsqrt.default: lambda x: x.sqrt().reciprocal(),
        aten.sigmoid.default: lambda x: (1 + (-x).exp()).reciprocal() if x.is_floating_point() else NotImplemented,
        aten.sign.default: lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_signed() else NotImplemented,
        aten.isnan.default: lambda x: x != x,
        aten.addcmul.default: lambda x, a, b, value=1: x + value * a * b,
        aten.addcdiv.default: lambda x, a, b, value=1: x + value * a / b,
        aten.lerp.Scalar: _lerp,
        aten.lerp.Tensor: _lerp,
        aten.embedding.default: lambda table, codes, *_: table.index_select(0, codes.flatten()).view(*codes.shape, -1),
        aten.mean.default: _mean,
        aten.mean.dim: _mean,
        aten.var.correction: _variance,
        aten.linalg_vector_norm.default: _norm,
        aten.native_layer_norm.default: _layer_norm,
        aten.max.default: lambda x: x.amax(),
        aten.min.default: lambda x: x.amin(),
        aten.max.dim: lambda x, *axis, **options: (x.amax(*axis, **options), x.argmax(*axis, **options)),
        aten.min.dim: lambda x, *axis, **options: (x.amin(*axis, **options), x.argmin(*axis, **options)),
        aten.select_backward.default: lambda part, shape, *where: _padded(part, shape, aten.select, where),
        aten.slice_backward.default: lambda part, shape, *where: _padded(part, shape, aten.slice, where),
        aten.convolution.default: _convolution,
        aten.convolution_backward.default: _convolution_backward,
    }


def _lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    """From the nearer end, as PyTorch does, so that a weight of 1 gives `end` exactly."""
    from_start, from_end = start + weight * (end - start), end - (end - start) * (1 - weight)
    if isinstance(weight, Tensor):
        return torch.where(weight.abs() < 0.5, from_start, from_end)
    nearer: Tensor = from_start if abs(weight) < 0.5 else from_end
    return nearer


def _mean(x: Tensor, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(axes, keepdim=keepdim, dtype=dtype)
    return total / (x.numel() // max(1, total.numel()))


def _variance(x: Tensor, axes: Any = None, *, correction: float | None = None, keepdim: bool = False) -> Tensor:
    total = (x - _mean(x, axes, keepdim=True)).square().sum(axes, keepdim=keepdim)
    return total / max(0, x.numel() // max(1, total.numel()) - (1 if correction is None else correction))


def _norm(x: Tensor, order: float = 2, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if dtype or order not in (1, 2):
        return NotImplemented
    return x.square().sum(axes, keepdim=keepdim).sqrt() if order == 2 else x.abs().sum(axes, keepdim=keepdim)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> tuple[Tensor, ...]:
    axes = list(range(-len(shape), 0))
    mean = _mean(x, axes, keepdim=True)
    scale = (_mean((x - mean).square(), axes, keepdim=True) + epsilon).rsqrt()
    result = (x - mean) * scale if weight is None else (x - mean) * scale * weight
    return result if bias is None else result + bias, mean, scale


def _padded(part: Tensor, shape: Sequence[int], view: Any, where: Sequence[int]) -> Tensor:
    whole = part.new_zeros(shape)
    view(whole, *where).copy_(part)
    return whole


class _Patches:
    """A convolution's input as a matrix with a row for each place of the filter, so that it is a plain product."""

    def __init__(self, x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any) -> None:
        self.rank = rank = x.dim() - 2
        self.stride, self.padding, self.dilation = (
            list(each) * (rank // len(each)) for each in (stride, padding, dilation)
        )
        self.kernel = weight.shape[2:]
        self.padded = (
            nn.functional.pad(x, [side for each in self.padding[::-1] for side in (each, each)]) if any(padding) else x
        )
        windows = self.windows(self.padded)
        # A row runs along whatever is adjacent in the input's memory.
        self.order = [*range(2, 2 + rank), 1] if x.stride(1) == 1 else list(range(1, 2 + rank))
        self.axes = [0, *range(2, 2 + rank), *(axis if axis == 1 else axis + rank for axis in self.order)]
        self.by_place = windows.permute(self.axes)
        self.filters = weight.permute(0, *self.order)

    def windows(self, x: Tensor) -> Tensor:
        """A view: [batch, channels, *places, *kernel]."""
        for axis, (size, step, gap) in enumerate(zip(self.kernel, self.stride, self.dilation, strict=True)):
            x = x.unfold(2 + axis, (size - 1) * gap + 1, step)[..., ::gap]
        return x

    def matrix(self) -> Tensor:
        return self.by_place.reshape(-1, self.filters[0].numel())


def _patches(x: Tensor, weight: Tensor, *geometry: Any) -> _Patches | None:
    stride, padding, dilation, is_transposed, _, groups = geometry
    patches = None if is_transposed or groups > 1 or not x.numel() else _Patches(x, weight, stride, padding, dilation)
    return patches if patches and patches.by_place.numel() <= _LARGEST_PATCHES else None


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    if not (patches := _patches(x, weight, *geometry)):
        return NotImplemented
    rows = patches.matrix().mm(patches.filters.flatten(1).T)
    result = rows.view(*patches.by_place.shape[: 1 + patches.rank], -1)
    return (result if bias is None else result + bias).movedim(-1, 1)


def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *geometry_and_wanted: Any) -> Any:
    *geometry, (for_input, for_weight, for_bias) = geometry_and_wanted
    if not (patches := _patches(x, weight, *geometry)):
        return NotImplemented
    rows = gradient.movedim(1, -1).reshape(-1, len(weight))
    results: list[Tensor | None] = [None, None, None]
    if for_input:
        spread = (
            rows.mm(patches.filters.flatten(1)).view(patches.by_place.shape).movedim(_all(patches.axes), patches.axes)
        )
        total = torch.zeros_like(patches.padded)
        places: Any = itertools.product([...], *map(range, patches.kernel))
        for place in places:
            patches.windows(total)[place].add_(spread[place])
        inside: Any = ..., *(slice(pad, pad + n) for pad, n in zip(patches.padding, x.shape[2:], strict=True))
        results[0] = total[inside]
    if for_weight:
        order = [0, *patches.order]
        results[1] = rows.T.mm(patches.matrix()).view(patches.filters.shape).movedim(_all(order), order)
    if for_bias:
        results[2] = rows.sum(0)
    return tuple(results)


def _all(axes: Sequence[int]) -> list[int]:
    return list(range(len(axes)))

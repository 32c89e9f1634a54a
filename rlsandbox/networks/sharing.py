"""The ways in which tasks share a network. Each is built as `SharedTrunk` is, and called as `network(inputs, task)`."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.networks.shared_trunk import MLP, MakeHead, MakeTrunk, Shape, SharedTrunk, TaskTrunk

Scheme = Callable[[Sequence[Shape], Sequence[int], MakeTrunk, MakeHead, Sequence[int]], nn.Module]
"""From each task's input shape and number of outputs, `make_trunk`, `make_head` and `hidden` to a network."""

_FIRST_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class CannotShareError(InputError):
    """This way of sharing does not suit the trunk, though another may."""


class TaskHead(nn.Module):
    """The first `width` outputs of a head that all tasks use, plus `share` times those of the task's own."""

    def __init__(self, common: nn.Module, width: int, own: nn.Module | None = None, share: float = 0.0) -> None:
        super().__init__()
        self.common, self.width, self.own, self.share = common, width, own, share

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.common(features)[:, : self.width]
        return outputs if self.own is None else outputs + self.share * self.own(features)


class Pooled(SharedTrunk):
    """One head for all tasks, and the task's id as an input. A one-hot input is a bias in the first layer."""

    def __init__(
        self,
        shapes: Sequence[Shape],
        outputs: Sequence[int],
        make_trunk: MakeTrunk,
        make_head: MakeHead = nn.Linear,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__(shapes, [max(outputs)], make_trunk, make_head, hidden)
        self.first, bias, fan_in = _first_bias(self.trunk, type(self).__name__.lower())
        bound = 1 / math.sqrt(fan_in + len(shapes))
        self.task_biases = nn.ParameterList(torch.empty_like(bias).uniform_(-bound, bound) for _ in shapes)
        with torch.no_grad():  # a head may give several numbers for each action
            blank = torch.zeros(2, self.n_features)
            widths = {count: make_head(self.n_features, count).eval()(blank).shape[1] for count in sorted({*outputs})}
        self.widths = [widths[count] for count in outputs]

    def trunk_for(self, task: int) -> nn.Module:
        return TaskTrunk(self.trunk, self.statistics_for(task), self.first, self.task_biases[task])

    def head_for(self, task: int) -> nn.Module:
        return TaskHead(self.heads[0], self.widths[task])


def _first_bias(trunk: nn.Module, scheme: str) -> tuple[str, Tensor, int]:
    """With its layer's name and number of inputs. A batch norm cancels the bias before it, so its own serves."""
    leaves = [
        (name, part)
        for name, part in trunk.named_modules()
        if isinstance(part, _FIRST_LAYERS) or not list(part.children())
    ]
    for (name, layer), (next_name, following) in itertools.pairwise([*leaves, ("", trunk)]):
        if isinstance(layer, _FIRST_LAYERS):
            name, biased = (
                (next_name, following) if isinstance(following, nn.modules.batchnorm._NormBase) else (name, layer)
            )
            if biased.bias is not None:
                return name, biased.bias, layer.weight[0].numel()
            break
    raise CannotShareError(
        f"{scheme} tells the task to the trunk's first linear or convolutional layer, through its bias. "
        "This trunk has none."
    )


class Conditioned(Pooled):
    """A pooled network whose tasks start out alike, and each slowly learn a head of their own on top."""

    def __init__(
        self,
        shapes: Sequence[Shape],
        outputs: Sequence[int],
        make_trunk: MakeTrunk,
        make_head: MakeHead = nn.Linear,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__(shapes, outputs, make_trunk, make_head, hidden)
        self.own_heads = nn.ModuleList(make_head(self.n_features, count) for count in outputs).eval()
        self.own_share = 0.3
        """Adam's steps ignore a gradient's scale, so to scale a head that starts at zero is to scale its rate."""
        for head in self.own_heads:
            last = [part for part in head.modules() if list(part.parameters(recurse=False))][-1]
            for parameter in last.parameters(recurse=False):
                nn.init.zeros_(parameter)
        for bias in self.task_biases:
            nn.init.zeros_(bias)

    def head_for(self, task: int) -> nn.Module:
        return TaskHead(self.heads[0], self.widths[task], self.own_heads[task], self.own_share)


class Committee(nn.ModuleList):
    """Trunks side by side. Their features are mixed by `shares`, [batch, trunks], or else equally."""

    def forward(self, inputs: Tensor, shares: Tensor | None = None) -> Tensor:
        features = torch.stack([expert(inputs) for expert in self], dim=-1)
        return features.mean(dim=-1) if shares is None else (features * shares[:, None]).sum(dim=-1)


class Gated(nn.Module):
    """A committee as one task sees it."""

    def __init__(self, committee: nn.Module, gate: nn.Module, statistics: nn.Module | None) -> None:
        super().__init__()
        self.committee, self.gate, self.statistics = committee, gate, statistics

    def forward(self, inputs: Tensor) -> Tensor:
        seen = inputs.flatten(1)
        if inputs.dim() > 2:  # raw pixels would saturate the gate
            seen = nn.functional.layer_norm(seen, seen.shape[1:])
        own = {} if self.statistics is None else dict(self.statistics.named_buffers())
        features: Tensor = torch.func.functional_call(self.committee, own, (inputs, self.gate(seen).softmax(dim=1)))
        return features


class Experts(SharedTrunk):
    """A multi-gate mixture of experts (Ma et al., 2018): each task has a gate that mixes `count` trunks."""

    def __init__(
        self,
        shapes: Sequence[Shape],
        outputs: Sequence[int],
        make_trunk: MakeTrunk,
        make_head: MakeHead = nn.Linear,
        hidden: Sequence[int] = (),
        count: int = 4,
    ) -> None:
        super().__init__(
            shapes, outputs, lambda shape: Committee(make_trunk(shape) for _ in range(count)), make_head, hidden
        )
        self.gates = nn.ModuleList(nn.Linear(math.prod(self.trunk_shape), count) for _ in shapes).eval()

    def trunk_for(self, task: int) -> nn.Module:
        return Gated(self.trunk, self.gates[task], self.statistics_for(task))


SCHEMES: dict[str, Scheme] = {"trunk": SharedTrunk, "pooled": Pooled, "conditioned": Conditioned, "experts": Experts}


def check_sharing(
    sharing: object, shared_layers: int | None, hidden: Sequence[int], others: Sequence[str] = ()
) -> None:
    """`others` are further names that the caller knows."""
    names = [*SCHEMES, *others]
    if isinstance(sharing, nn.Module):
        raise InputError("sharing takes a class or a function that makes the network, so that each seed gets its own.")
    if not callable(sharing) and sharing not in names:
        raise InputError(f"no sharing {sharing!r}. {suggestion(str(sharing), names)}")
    if shared_layers is not None and not 1 <= shared_layers <= len(hidden):
        raise InputError(f"shared_layers must be from 1 to the {len(hidden)} layers of hidden, not {shared_layers}.")
    if shared_layers is not None and sharing in ("pooled", "conditioned", "auto"):
        raise CannotShareError(f"with sharing={sharing!r} no layer is split off. Leave shared_layers out.")


def build_network(
    sharing: str | Scheme,
    shapes: Sequence[Shape],
    outputs: Sequence[int],
    make_trunk: MakeTrunk,
    make_head: MakeHead,
    hidden: Sequence[int],
    shared_layers: int | None,
) -> nn.Module:
    """The layers of `hidden` after the first `shared_layers` go below each head. `make_trunk` must leave them out."""
    own = () if shared_layers is None else hidden[shared_layers:]

    def make_tower(features: int, count: int) -> nn.Module:
        return nn.Sequential(MLP(features, *own), make_head(own[-1], count))

    scheme = SCHEMES[sharing] if isinstance(sharing, str) else sharing
    network = scheme(shapes, outputs, make_trunk, make_tower if own else make_head, hidden)
    if not isinstance(network, nn.Module):
        raise InputError(f"sharing must make an nn.Module, not {network!r}.")
    return network

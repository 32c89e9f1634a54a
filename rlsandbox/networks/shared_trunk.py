"""Hard parameter sharing (Caruana, 1997): one trunk, and a head for each task."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from rlsandbox.core.errors import InputError, require_memory

Shape = tuple[int, ...]
MakeTrunk = Callable[[Shape], nn.Module]
MakeHead = Callable[[int, int], nn.Module]


class MLP(nn.Sequential):
    """Linear layers of these widths, each followed by a ReLU."""

    def __init__(self, *widths: int) -> None:
        size = sum(4 * 5 * math.prod(pair) for pair in pairwise(widths))  # with target, gradient and Adam's moments
        require_memory(size, f"a network with layers of {list(widths)}", "Lower hidden.")
        super().__init__(*(part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())))

    def keep_units_alive(self, layer_norms: int, negative_slope: float) -> None:
        """Give the first layers a LayerNorm before their ReLU, and the other layers' ReLUs a slope below zero."""
        for depth, layer in enumerate([each for each in self if isinstance(each, nn.Linear)]):
            after = list(self).index(layer) + 1
            if depth < layer_norms:
                # Beneath a LayerNorm, the weights' size only decides how far a step turns them. PyTorch's default
                # falls with the number of inputs, so a layer with a thousand would be overturned within a few steps.
                nn.init.uniform_(layer.weight, -0.5, 0.5)
                self.insert(after, nn.LayerNorm(layer.out_features))
            elif negative_slope:
                self[after] = nn.LeakyReLU(negative_slope)


class ConvTrunk(nn.Module):
    """For images. Small ones get MinAtar's one convolution, larger ones the three of Mnih et al. (2015)."""

    def __init__(
        self, shape: Shape, hidden: Sequence[int], brightest: float, *, channels_last: bool | None = None
    ) -> None:
        super().__init__()
        self.channels_last = shape[2] <= shape[0] if channels_last is None else channels_last
        self.brightest = brightest
        channels, *size = (shape[2], *shape[:2]) if self.channels_last else shape
        plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if min(size) >= 36 else [(16, min(3, *size), 1)]
        self.convolutions = nn.Sequential()
        for filters, kernel, stride in plan:
            self.convolutions.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
            channels, size = filters, [(side - kernel) // stride + 1 for side in size]
        self.dense = MLP(channels * math.prod(size), *hidden)

    def forward(self, images: Tensor) -> Tensor:
        if self.channels_last:
            images = images.permute(0, 3, 1, 2)
        features: Tensor = self.dense(self.convolutions(images / self.brightest).flatten(1))
        return features


class MixedTrunk(nn.Module):
    """For flat states that hold images, each given as (start, shape, brightest). Stacked frames become channels."""

    def __init__(self, size: int, images: Sequence[tuple[int, Shape, float]], hidden: Sequence[int]) -> None:
        super().__init__()
        self.places = [(start, start + math.prod(shape), shape) for start, shape, _ in images]
        self.eyes = nn.ModuleList(
            ConvTrunk(_stacked(torch.zeros(1, *shape)).shape[1:], (), brightest, channels_last=False)
            for _, shape, brightest in images
        )
        with torch.no_grad():
            self.dense = MLP(self._features(torch.zeros(1, size)).shape[1], *hidden)

    def forward(self, states: Tensor) -> Tensor:
        features: Tensor = self.dense(self._features(states))
        return features

    def _features(self, states: Tensor) -> Tensor:
        parts, taken = [], 0
        for eye, (start, end, shape) in zip(self.eyes, self.places, strict=True):
            parts += [states[:, taken:start], eye(_stacked(states[:, start:end].unflatten(1, shape)))]
            taken = end
        return torch.cat([*parts, states[:, taken:]], dim=1)


def _stacked(images: Tensor) -> Tensor:
    """To [batch, channels of all frames, height, width]."""
    return (images.movedim(-1, -3) if has_channels_last(images.shape[-3:]) else images).flatten(1, -3)


def has_channels_last(shape: Sequence[int]) -> bool:
    """A square grid may have more channels than cells on a side."""
    return shape[2] <= shape[0] or shape[0] == shape[1]


class DuelingHead(nn.Linear):
    """Output 0 is the state's value, and the rest are advantages (Wang et al., 2016)."""

    def __init__(self, features: int, actions: int) -> None:
        super().__init__(features, actions + 1)

    def forward(self, input: Tensor) -> Tensor:
        outputs = super().forward(input)
        value, advantages = outputs[:, :1], outputs[:, 1:]
        return value + advantages - advantages.mean(dim=1, keepdim=True)


class TaskTrunk(nn.Module):
    """A trunk as one task sees it: with its own running statistics, and `bias` added to that of the layer `first`."""

    def __init__(
        self, trunk: nn.Module, statistics: nn.Module | None, first: str = "", bias: Tensor | None = None
    ) -> None:
        super().__init__()
        self.trunk, self.statistics, self.first, self.bias = trunk, statistics, first, bias

    def forward(self, inputs: Tensor) -> Tensor:
        own = {} if self.statistics is None else dict(self.statistics.named_buffers())
        if self.bias is not None:
            name = f"{self.first}.bias".lstrip(".")
            own[name] = self.trunk.get_submodule(self.first).bias + self.bias  # type: ignore[operator]
        features: Tensor = torch.func.functional_call(self.trunk, own, inputs)
        return features


def running_statistics(trunk: nn.Module) -> nn.Module | None:
    """A copy of its batch norms' buffers under their names, if it has any."""
    holder = nn.Module()
    for name, part in trunk.named_modules():
        if isinstance(part, nn.modules.batchnorm._NormBase) and part.track_running_stats:
            place = holder
            for step in filter(None, name.split(".")):
                place = place._modules.setdefault(step, nn.Module())  # type: ignore[assignment]
            for key, buffer in part.named_buffers():
                place.register_buffer(key, buffer.clone())
    return holder if list(holder.buffers()) else None


class SharedTrunk(nn.Module):
    """`make_trunk(input shape)` gives the trunk, and `make_head(features, outputs)` each head.

    Where the tasks' inputs differ in size, each task first gets a layer of its own, as wide as the first of `hidden`.
    """

    def __init__(
        self,
        shapes: Sequence[Shape],
        outputs: Sequence[int],
        make_trunk: MakeTrunk,
        make_head: MakeHead = nn.Linear,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.inputs = nn.ModuleList()
        shape = shapes[0]
        if needs_input_layers(shapes):
            shape = (hidden[0] if hidden else 64,)
            self.inputs.extend(MLP(own[0], *shape) for own in shapes)
        self.trunk = make_trunk(shape).eval()
        with torch.no_grad():
            features = self.trunk(torch.zeros(2, *shape))
        if features.dim() != 2:
            raise InputError(f"a trunk must return [batch, features], not {list(features.shape)}. Add nn.Flatten().")
        self.trunk_shape, self.n_features = shape, int(features.shape[1])
        self.heads = nn.ModuleList(make_head(self.n_features, count) for count in outputs)
        # A batch holds one task's rows and is normalised by them, so a mix of all tasks' statistics would suit none.
        statistics = running_statistics(self.trunk) if len(shapes) > 1 else None
        self.statistics = nn.ModuleList([copy.deepcopy(statistics) for _ in shapes] if statistics else [])
        if len(shapes) > 1 and not list(self.trunk.parameters()):
            raise InputError(
                "the tasks would share nothing. Give hidden at least one layer, or two where the tasks' "
                "inputs differ in size."
            )
        self.eval()

    def parts(self, task: int) -> list[nn.Module]:
        """The modules that one task's inputs pass through."""
        return [*([self.inputs[task]] if self.inputs else []), self.trunk_for(task), self.head_for(task)]

    def trunk_for(self, task: int) -> nn.Module:
        return TaskTrunk(self.trunk, self.statistics[task]) if self.statistics else self.trunk

    def statistics_for(self, task: int) -> nn.Module | None:
        return self.statistics[task] if self.statistics else None

    def head_for(self, task: int) -> nn.Module:
        return self.heads[task]

    def task_features(self, inputs: Tensor, task: int = 0) -> Tensor:
        """What the task's head is given."""
        features: Tensor = nn.Sequential(*self.parts(task)[:-1])(inputs)
        return features

    def forward(self, inputs: Tensor, task: int = 0) -> Tensor:
        for part in self.parts(task):
            inputs = part(inputs)
        return inputs

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        trainable = [parameter.requires_grad for parameter in self.trunk.parameters()]
        if mode and trainable and not any(trainable):
            self.trunk.eval()  # a frozen trunk's batch statistics are frozen too
        return self


class TaskPath(nn.Sequential):
    """A network as one task sees it. It holds nothing itself, so a change made through either shows in both."""

    network: nn.Module
    task: int

    def __init__(self, network: nn.Module, task: int) -> None:
        super().__init__()
        vars(self).update(network=network, task=task)

    @property  # type: ignore[override]
    def _modules(self) -> dict[str, nn.Module]:
        network: nn.Module = vars(self)["network"]
        parts = network.parts(vars(self)["task"]) if isinstance(network, SharedTrunk) else [network]
        return {str(index): part for index, part in enumerate(parts)}

    @_modules.setter
    def _modules(self, _: object) -> None:
        vars(self)["_modules"] = {}  # nn.Module looks for it, to tell that it has been initialised

    def __getitem__(self, index: slice | int) -> nn.Module:
        return nn.Sequential(*self)[index]

    def __setitem__(self, index: int, module: nn.Module) -> None:
        old = self[index]
        names = [name for name, part in self.network.named_modules() if part is old]
        if not names:
            raise InputError("this part of a task's path is made of several. Write make_trunk or make_head.")
        self.network.set_submodule(names[0], module)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        raise InputError("a task's path cannot be extended. Write make_trunk or make_head.")

    def forward(self, input: Tensor) -> Tensor:
        outputs: Tensor = self.network(input, self.task)
        return outputs


def mlp_trunk(shape: Shape, hidden: Sequence[int], task_shapes: Sequence[Shape]) -> MLP:
    """Where the tasks have input layers of their own, those take the place of the first hidden layer."""
    return MLP(shape[0], *(hidden[1:] if needs_input_layers(task_shapes) else hidden))


def needs_input_layers(shapes: Sequence[Shape]) -> bool:
    differ = len(set(shapes)) > 1
    if differ and any(len(shape) != 1 for shape in shapes):
        raise InputError(f"tasks with image inputs must all have one shape, not {sorted(set(shapes))}.")
    return differ

"""The tensor code of a supervised fit: one task's gradient, its loss, and the optimizer's step."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rlsandbox.core.traced import traced
from rlsandbox.networks.learner import clip
from rlsandbox.networks.shared_trunk import Shape

MAX_GRAD_NORM = 10.0
_ALIGNMENT = 16


class Route(NamedTuple):
    """A task's way through the network: `path`, with these values and gradients in place of some parameters."""

    path: nn.Module
    values: dict[str, Tensor]
    gradients: dict[str, Tensor]


def routes_of(paths: Sequence[nn.Module], task_sizes: Sequence[Hashable]) -> list[Route]:
    """Tasks of equal sizes differ only in their own parameters. They borrow one path, so that one program serves."""
    parameters, members = [dict(path.named_parameters()) for path in paths], defaultdict(list)
    for task, sizes in enumerate(task_sizes):
        members[sizes].append(task)
    routes = [Route(path, {}, {}) for path in paths]
    for tasks in members.values():
        first = parameters[tasks[0]]
        names = [name for name in first if any(parameters[task][name] is not first[name] for task in tasks)]
        for task in tasks:
            own = {name: parameters[task][name] for name in names}
            gradients = {name: each.grad for name, each in own.items() if each.grad is not None}
            routes[task] = Route(paths[tasks[0]], {name: each.data for name, each in own.items()}, gradients)
    return routes


def rounded_up(count: int) -> int:
    """To 64, or else by at most a quarter, so that few sizes occur. Each size is compiled apart."""
    step = 1 << max(0, count.bit_length() - 3)
    return max(64, math.ceil(count / step) * step)


def _room_for(shape: Shape) -> int:
    return math.ceil(math.prod(shape) / _ALIGNMENT) * _ALIGNMENT


class Steps:
    """It holds the trained parameters as one tensor, so that a step is one pass however many tasks there are."""

    def __init__(
        self, shapes: Iterable[Shape], make_optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer]
    ) -> None:
        self.whole = nn.Parameter(torch.zeros(rounded_up(sum(map(_room_for, shapes)))))
        self.whole.grad = self.gradient = torch.zeros_like(self.whole)
        self.optimizer = make_optimizer([self.whole])

    @contextlib.contextmanager
    def holding(self, shapes: Mapping[nn.Parameter, Shape]) -> Iterator[None]:
        """In this block each parameter is a view of `whole`, padded with rows of zeros to its entry in `shapes`."""
        start, own_parts = 0, {}
        for parameter, shape in shapes.items():
            own_parts[parameter] = self.whole.data[start : start + parameter.numel()].view_as(parameter)
            own_parts[parameter].copy_(parameter.data)
            place, parameter.grad = slice(start, start + math.prod(shape)), None
            parameter.data = self.whole.data[place].view(shape)
            parameter.grad = self.gradient[place].view(shape)
            start += _room_for(shape)
        try:
            yield
        finally:
            for parameter, values in own_parts.items():
                parameter.data, parameter.grad = values.clone(), None

    @traced
    def add_gradient(self, route: Route, inputs: Any, labels: Any, weights: Any) -> None:
        own = {name: each.detach().requires_grad_(name in route.gradients) for name, each in route.values.items()}
        _weighted_loss(route.path, own, inputs, labels, weights).backward()
        for name, gradient in route.gradients.items():
            gradient.add_(own[name].grad)  # type: ignore[arg-type]

    @traced
    def add_loss(self, total: Any, route: Route, inputs: Any, labels: Any, weights: Any) -> None:
        with torch.no_grad():
            total += _weighted_loss(route.path, route.values, inputs, labels, weights)

    @traced
    def step(self, norm: Any) -> None:
        """A task that had no turn has a gradient of 0, so that Adam's clock is the same for all."""
        norm[0] = clip([self.gradient], MAX_GRAD_NORM)
        self.optimizer.step()
        self.gradient.zero_()


def _weighted_loss(path: nn.Module, own: dict[str, Tensor], inputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    # A copy has torch's own alignment, at which alone BLAS always rounds alike.
    outputs = torch.func.functional_call(path, own, inputs.clone(), tie_weights=False)
    return (weights * row_losses(outputs, labels)).sum()


def row_losses(outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.is_floating_point():
        return (outputs[:, 0] - labels).square()
    return -outputs.log_softmax(1).gather(1, labels[:, None])[:, 0]

"""The allow-list for the kernels. It looks at the objects that were built, never at whose code built them.

What passes gets a table of addresses. Whoever uses one must first make sure that the tensors have not moved.
"""

import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep.kernels import INPUTS, OUTPUTS
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.core.stock import is_stock
from rlsandbox.networks.learner import Learner
from rlsandbox.networks.shared_trunk import MLP, DuelingHead, SharedTrunk, TaskPath

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_ADAM_VARIANTS = ("weight_decay", "amsgrad", "maximize", "differentiable")


class Gradients:
    """The gradients of `trained` as views of one tensor, which is made once. Other parameters have none."""

    def __init__(self, parameters: Sequence[Tensor], trained: Iterable[Tensor]) -> None:
        trained = list(dict.fromkeys(trained))
        sizes = [parameter.numel() for parameter in trained]
        self.flat = torch.zeros(sum(sizes))
        self.array = self.flat.numpy()
        self.views = {
            each: part.as_strided(each.shape, torch.empty_like(each).stride())
            for each, part in zip(trained, self.flat.split(sizes), strict=True)
        }
        self._pairs = [(parameter, self.views.get(parameter)) for parameter in parameters]
        # The usual count is that while they are handed out.
        earlier = [parameter.grad for parameter in parameters]
        self.hand_out()
        self._usual_holders = self._count_holders()
        for parameter, gradient in zip(parameters, earlier, strict=True):
            parameter.grad = gradient

    @staticmethod
    def flatten(trained: Iterable[Tensor]) -> Tensor:
        """Their gradients as `flat` holds them: each laid out as its tensor is, which fused optimizers need."""
        by_stride = [(each.grad, sorted(range(each.dim()), key=each.stride, reverse=True)) for each in trained]
        return torch.cat([gradient.permute(axes).reshape(-1) for gradient, axes in by_stride])  # type: ignore[union-attr]

    def serves(self, parameters: Sequence[Tensor], trained: Iterable[Tensor]) -> bool:
        if self.are_kept():
            return False
        own = [(id(parameter), None if view is None else view.shape) for parameter, view in self._pairs]
        wanted = set(trained)
        return own == [(id(parameter), parameter.shape if parameter in wanted else None) for parameter in parameters]

    def hand_out(self) -> None:
        for parameter, gradient in self._pairs:
            if parameter.grad is not gradient:
                parameter.grad = gradient

    def are_kept(self) -> bool:
        """Whether a hook holds on to one. PyTorch makes them anew for each update, so these must not be reused then."""
        return any(map(operator.gt, self._count_holders(), self._usual_holders))

    def _count_holders(self) -> list[int]:
        of_the_memory = torch._C._storage_Use_Count(self.flat.untyped_storage()._cdata)
        return [of_the_memory, *map(sys.getrefcount, self.views.values())]


def linear_layers(path: nn.Module) -> list[nn.Linear]:
    """The layers of an MLP with ReLUs. Raises NotCompilableError for any other module."""
    parts = list(_leaves(path))
    layers, activations = cast(list[nn.Linear], parts[::2]), parts[1::2]
    is_mlp = len(parts) % 2 and all(type(part) is nn.ReLU for part in activations)
    is_head = is_mlp and (type(parts[-1]) is nn.Linear or _is(parts[-1], DuelingHead, "DuelingHead.forward"))
    if not (is_head and all(type(layer) is nn.Linear for layer in layers[:-1])):
        raise NotCompilableError("its network is not a plain MLP")
    for tensor in (tensor for layer in layers for tensor in (layer.weight, layer.bias)):
        if not _is_plain(tensor):
            raise NotCompilableError("its layers lack a bias, or are not contiguous float32")
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            raise NotCompilableError("its parameters have gradient hooks")
    return layers


def holds_only(network: nn.Module, layers: Sequence[nn.Linear]) -> bool:
    """Whether to copy these layers is to copy its `state_dict`."""
    tables = (table for part in network.modules() for name, table in vars(part).items() if "state_dict" in name)
    has_extras = any(tables) or any(True for _ in network.buffers())
    return not has_extras and len(list(network.parameters())) == 2 * len(layers)


def trainable(layers: Iterable[nn.Linear]) -> list[Tensor]:
    return [tensor for layer in layers for tensor in (layer.weight, layer.bias) if tensor.requires_grad]


def layer_table(layers: Sequence[nn.Linear], gradients: Gradients | None = None) -> np.ndarray:
    rows = []
    for layer in layers:
        outputs, inputs = layer.weight.shape
        if layer.bias.shape != (outputs,):
            raise NotCompilableError("its layers do not fit their biases")
        tensors = [layer.weight, layer.bias]
        views = [gradients.views.get(tensor) if gradients else None for tensor in tensors]
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in (*tensors, *views)]
        rows.append([*addresses, inputs, outputs, isinstance(layer, DuelingHead)])
    table = np.array(rows, np.int64)
    if (table[1:, INPUTS] != table[:-1, OUTPUTS]).any():
        raise NotCompilableError("its layers do not fit one another")
    return table


def adam_settings(learner: Learner) -> tuple[float, float, float]:
    """The betas and epsilon of a plain Adam. Raises NotCompilableError for any other optimizer."""
    optimizer = learner.optimizer
    group, *other_groups = optimizer.param_groups
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or "step" in vars(optimizer)
    is_adam = type(optimizer) is torch.optim.Adam and not (has_hooks or any(map(group.get, _ADAM_VARIANTS)))
    has_all = not other_groups and list(map(id, group["params"])) == list(map(id, learner.parameters))
    if not (is_adam and has_all and not learner.has_foreign_rate() and all(map(_is_plain, learner.parameters))):
        raise NotCompilableError("its optimizer is not a plain Adam")
    return float(group["betas"][0]), float(group["betas"][1]), float(group["eps"])


def moment_table(learner: Learner) -> np.ndarray:
    """For the parameters that have a gradient now. Their moments are made as Adam would make them."""
    rows = []
    for parameter in learner.parameters:
        if parameter.grad is not None:
            state = learner.optimizer.state[parameter]
            if not state:
                state["step"] = torch.tensor(0.0)
                state |= {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            tensors = [parameter, parameter.grad, state["exp_avg"], state["exp_avg_sq"]]
            if not all(_is_plain(each) and each.shape == parameter.shape for each in tensors):
                raise NotCompilableError("its gradients are not plain")
            if not _is_plain(state["step"]):
                raise NotCompilableError("its optimizer is not a plain Adam")
            rows.append([*(each.data_ptr() for each in (*tensors, state["step"])), parameter.numel()])
    return np.array(rows, np.int64).reshape(-1, 6)


def _leaves(module: nn.Module, task: int = 0) -> Iterator[nn.Module]:
    """The modules that an input passes through, in order."""
    everywhere = [getattr(nn.modules.module, f"_global{table}") for table in _HOOK_TABLES]
    has_own_forward = not isinstance(vars(module).get("forward"), StandIn | None)
    if any(everywhere) or any(getattr(module, table) for table in _HOOK_TABLES) or has_own_forward:
        raise NotCompilableError("its network has hooks")
    if isinstance(module, TaskPath) and is_stock(type(module), "TaskPath.forward"):
        yield from _leaves(module.network, module.task)
    elif isinstance(module, SharedTrunk) and _is(module, SharedTrunk, "SharedTrunk.forward"):
        for part in module.parts(task):
            yield from _leaves(part)
    elif isinstance(module, nn.Sequential) and type(module) in (nn.Sequential, MLP) and "forward" not in vars(MLP):
        for part in module:
            yield from _leaves(part)
    else:
        yield module


def _is(module: nn.Module, kind: type, forward: str) -> bool:
    return type(module) is kind and is_stock(module, forward)


def _is_plain(tensor: Tensor | None) -> bool:
    if tensor is None or type(tensor) not in (Tensor, nn.Parameter):
        return False
    return tensor.dtype == torch.float32 and tensor.is_cpu and tensor.layout == torch.strided and tensor.is_contiguous()

"""The networks that the kernels can run, as tables of their layers. It looks at what was built, not at who built it."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep.kernels import INPUTS, OUTPUTS
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.core.stock import is_stock
from rlsandbox.networks.shared_trunk import MLP, DuelingHead, SharedTrunk, TaskPath, TaskTrunk
from rlsandbox.networks.sharing import SCHEMES, TaskHead

_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Layer(NamedTuple):
    """A linear layer as one task sees it: its first `outputs` rows, plus `share` times what is the task's own."""

    weight: Tensor
    bias: Tensor
    outputs: int
    is_dueling: bool
    own_weight: Tensor | None = None
    own_bias: Tensor | None = None
    share: float = 1.0

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        """In the order of the table's columns."""
        return self.weight, self.bias, self.own_weight, self.own_bias


Leaf = Layer | nn.Module


def leaves(module: nn.Module, task: int = 0) -> Iterator[Leaf]:
    """What an input passes through, in order."""
    _require_no_hooks(module)
    if isinstance(module, TaskPath) and is_stock(type(module), "TaskPath.forward"):
        yield from leaves(module.network, module.task)
    elif (
        isinstance(module, SharedTrunk) and type(module) in SCHEMES.values() and is_stock(module, "SharedTrunk.forward")
    ):
        for part in module.parts(task):
            yield from leaves(part)
    elif isinstance(module, nn.Sequential) and type(module) in (nn.Sequential, MLP) and "forward" not in vars(MLP):
        for part in module:
            yield from leaves(part)
    elif isinstance(module, TaskTrunk) and is_exactly(module, TaskTrunk) and module.statistics is None:
        told = module.trunk.get_submodule(module.first).bias
        for leaf in leaves(module.trunk):
            yield leaf._replace(own_bias=module.bias) if isinstance(leaf, Layer) and leaf.bias is told else leaf
    elif isinstance(module, TaskHead) and is_exactly(module, TaskHead):
        yield _joined(module)
    elif isinstance(module, nn.Linear) and (type(module) is nn.Linear or is_exactly(module, DuelingHead)):
        yield Layer(module.weight, module.bias, len(module.weight), isinstance(module, DuelingHead))
    else:
        yield module


def is_exactly(module: object, kind: type[nn.Module]) -> bool:
    """Whether it is of this class of the library's, with the `forward` that the kernels mirror and no hooks."""
    if type(module) is not kind:
        return False
    _require_no_hooks(module)
    return is_stock(module, f"{kind.__name__}.forward")


def hidden_layers(parts: Iterable[Leaf]) -> list[Layer]:
    """Linear layers, each followed by a ReLU. Raises NotCompilableError for anything else."""
    parts = list(parts)
    layers = [_checked(part) for part in parts[::2]]
    if len(parts) % 2 or any(type(part) is not nn.ReLU for part in parts[1::2]) or any(x.is_dueling for x in layers):
        raise NotCompilableError("its network is not a plain MLP")
    return layers


def linear_layers(parts: Iterable[Leaf]) -> list[Layer]:
    """Hidden layers and then a head."""
    *hidden, head = [*parts] or [nn.Identity()]
    return [*hidden_layers(hidden), _checked(head)]


def copy_table(source: nn.Module, destination: nn.Module) -> np.ndarray | None:
    """The addresses and sizes for what `destination.load_state_dict(source.state_dict())` does, if it only copies."""
    parts = [*source.modules(), *destination.modules()]
    if any(table for part in parts for name, table in vars(part).items() if "state_dict" in name):
        return None
    ours, theirs = (network.state_dict(keep_vars=True) for network in (source, destination))
    if ours.keys() != theirs.keys() or not all(map(is_plain, [*ours.values(), *theirs.values()])):
        return None
    if any(tensor.shape != theirs[name].shape for name, tensor in ours.items()):
        return None
    rows = {(tensor.data_ptr(), theirs[name].data_ptr(), tensor.numel()): None for name, tensor in ours.items()}
    return np.array(list(rows), np.int64)


def trainable(layers: Iterable[Layer]) -> list[Tensor]:
    return [tensor for layer in layers for tensor in layer.tensors if tensor is not None and tensor.requires_grad]


def layer_table(layers: Sequence[Layer], gradients: Mapping[Tensor, Tensor] | None = None) -> np.ndarray:
    """Whoever uses its addresses must first make sure that the tensors have not moved."""
    rows = []
    for layer in layers:
        views = [gradients.get(tensor) if gradients and tensor is not None else None for tensor in layer.tensors]
        tensors = (*layer.tensors, _constant(layer.share), *views)
        addresses = [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
        rows.append([*addresses, layer.weight.shape[1], layer.outputs, layer.is_dueling])
    table = np.array(rows, np.int64)
    if not rows or (table[1:, INPUTS] != table[:-1, OUTPUTS]).any():
        raise NotCompilableError("its layers do not fit one another")
    return table


def is_plain(tensor: Tensor | None) -> bool:
    if tensor is None or type(tensor) not in (Tensor, nn.Parameter):
        return False
    return tensor.dtype == torch.float32 and tensor.is_cpu and tensor.layout == torch.strided and tensor.is_contiguous()


def _joined(head: TaskHead) -> Leaf:
    """A sum of linear heads is one linear head, and so is a sum of dueling ones."""
    common, *own = parts = [leaf for each in (head.common, head.own) if each is not None for leaf in leaves(each)]
    if not isinstance(common, Layer) or len(own) != (head.own is not None):
        return head
    outputs = head.width + common.is_dueling
    if outputs > common.outputs or (common.is_dueling and outputs < common.outputs):  # it centres over all actions
        return head
    if len(parts) == 1:
        return common._replace(outputs=outputs)
    if not isinstance(own[0], Layer) or own[0].is_dueling != common.is_dueling:
        return head
    return common._replace(outputs=outputs, own_weight=own[0].weight, own_bias=own[0].bias, share=head.share)


def _checked(layer: Leaf) -> Layer:
    if not isinstance(layer, Layer):
        raise NotCompilableError("its network is not a plain MLP")
    given = [layer.weight, layer.bias, *(each for each in layer.tensors[2:] if each is not None)]
    if not all(map(is_plain, given)) or (layer.own_weight is not None and layer.own_bias is None):
        raise NotCompilableError("its layers lack a bias, or are not contiguous float32")
    if any(tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in given):
        raise NotCompilableError("its parameters have gradient hooks")
    rows, inputs = layer.weight.shape
    shapes = [(rows, inputs), (rows,), (layer.outputs, inputs), (layer.outputs,)]
    if any(each is not None and each.shape != shape for each, shape in zip(layer.tensors, shapes, strict=True)):
        raise NotCompilableError("its layers do not fit their biases")
    return layer


@functools.cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def _require_no_hooks(module: nn.Module) -> None:
    everywhere = [getattr(nn.modules.module, f"_global{table}") for table in _HOOK_TABLES]
    has_own_forward = not isinstance(vars(module).get("forward"), StandIn | None)
    if any(everywhere) or any(getattr(module, table) for table in _HOOK_TABLES) or has_own_forward:
        raise NotCompilableError("its network has hooks")

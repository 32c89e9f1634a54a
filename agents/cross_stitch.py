"""Cross-stitch networks (Misra et al., 2016): a way of sharing of your own, as `DQN(sharing=CrossStitch)`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlsandbox import InputError


class CrossStitch(nn.Module):
    """A trunk for each task. After every ReLU, each trunk goes on from a learned mix of them all.

    Every trunk sees every task's inputs.
    """

    def __init__(
        self, shapes: Sequence[Any], outputs: Sequence[int], make_trunk: Any, make_head: Any, hidden: Sequence[int]
    ) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(make_trunk(shape) for shape in shapes)
        if len(set(shapes)) > 1 or not isinstance(self.trunks[0], nn.Sequential):
            raise InputError("CrossStitch needs tasks with inputs of one shape, and a trunk that is an nn.Sequential.")
        self.heads = nn.ModuleList(make_head(hidden[-1], count) for count in outputs)
        mostly_own = 0.9 * torch.eye(len(shapes)) + 0.1 / len(shapes)
        self.stitches = nn.Parameter(mostly_own.repeat(len(hidden), 1, 1))

    def task_features(self, inputs: Tensor, task: int) -> Tensor:
        columns, stitches = inputs.expand(len(self.trunks), *inputs.shape), iter(self.stitches)
        for layers in zip(*self.trunks, strict=True):
            columns = torch.stack([layer(column) for layer, column in zip(layers, columns, strict=True)])
            if isinstance(layers[0], nn.ReLU):
                columns = torch.einsum("ij,jbf->ibf", next(stitches), columns)
        return columns[task]

    def forward(self, inputs: Tensor, task: int = 0) -> Tensor:
        outputs: Tensor = self.heads[task](self.task_features(inputs, task))
        return outputs

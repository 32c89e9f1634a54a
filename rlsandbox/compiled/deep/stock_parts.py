"""The gradients and the optimizer, as the kernels need them. Only a plain Adam passes."""

import operator
import sys
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep.layers import is_plain
from rlsandbox.networks.learner import Learner

_ADAM_VARIANTS = ("amsgrad", "maximize", "differentiable")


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


def adam_settings(learner: Learner, *, may_decay: bool = False) -> tuple[float, float, float]:
    """The betas and epsilon of a plain Adam. Raises NotCompilableError for any other optimizer.

    A caller that applies decoupled weight decay itself passes `may_decay`.
    """
    optimizer = learner.optimizer
    group, *other_groups = optimizer.param_groups
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or "step" in vars(optimizer)
    is_adam = type(optimizer) is torch.optim.Adam and not (has_hooks or any(map(group.get, _ADAM_VARIANTS)))
    is_adam = is_adam and (not group["weight_decay"] or (may_decay and group["decoupled_weight_decay"]))
    has_all = not other_groups and list(map(id, group["params"])) == list(map(id, learner.parameters))
    if not (is_adam and has_all and not learner.has_foreign_rate() and all(map(is_plain, learner.parameters))):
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
            if not all(is_plain(each) and each.shape == parameter.shape for each in tensors):
                raise NotCompilableError("its gradients are not plain")
            if not is_plain(state["step"]):
                raise NotCompilableError("its optimizer is not a plain Adam")
            rows.append([*(each.data_ptr() for each in (*tensors, state["step"])), parameter.numel()])
    return np.array(rows, np.int64).reshape(-1, 6)

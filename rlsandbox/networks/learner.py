"""From the tasks' losses to a step of the optimizer, for any module, optimizer, balancing and device."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.errors import InputError
from rlsandbox.networks.balancing import Balance, fixed_weights, is_aggregator, make_balancer

_RATES = {"lr", "rate_left"}


def adam(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, fused=True)


def clip(gradients: Sequence[Tensor], max_norm: float) -> Tensor:
    """Scales them down to that norm, in place. Returns the norm that they had."""
    norm: Tensor = torch.cat([gradient.reshape(-1) for gradient in gradients]).norm().double()
    scale = torch.where(norm > max_norm, max_norm / (norm + 1e-6), 1.0)
    for gradient in gradients:
        gradient *= scale
    return norm


class Learner:
    """Trains a network in place, and with it any `others` that the losses send gradients to."""

    def __init__(
        self,
        network: nn.Module,
        n_tasks: int,
        balance: Balance = "equal",
        make_optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer] = adam,
        others: Sequence[Tensor] = (),
        learning_rate: float | None = None,
    ) -> None:
        parameters: list[Any] = list(network.parameters())
        self.weights = fixed_weights(balance, n_tasks)
        self.balancer = None if self.weights else make_balancer(balance, n_tasks).to(parameters[0].device)
        parameters += self.balancer.parameters() if self.balancer else ()
        self.parameters: list[nn.Parameter] = list(dict.fromkeys(parameters + list(others)))
        self._frozen_at_first = self._frozen()
        self.optimizer = make_optimizer(self.parameters)
        rates = [float(group["lr"]) for group in self.optimizer.param_groups]
        highest = max(rates)
        constructors = [inspect.signature(base).parameters for base in type(self.optimizer).__mro__[:-1]]
        expected = [learning_rate, *(each["lr"].default for each in constructors if "lr" in each)]
        is_expected = any(isinstance(rate, int | float) and np.isclose(rate, highest, atol=0) for rate in expected)
        self.ignored_rate = None if is_expected or min(rates) < highest else highest
        """A single rate that is neither the optimizer's default nor `learning_rate`, and that `step` would replace."""
        for group in self.optimizer.param_groups:
            group |= {"share_of_rate": float(group["lr"]) / highest if highest else 1.0, "rate_left": group["lr"]}

    def backward(self, losses: Sequence[Tensor]) -> None:
        """Set the gradients from a loss for each task."""
        for parameter in self.parameters:
            parameter.grad = None
        if self.balancer is None:
            assert self.weights
            torch.stack([weight * loss for weight, loss in zip(self.weights, losses, strict=True)]).sum().backward()
        elif is_aggregator(self.balancer):
            self._aggregate(losses, self.balancer)
        else:
            self.balancer(torch.stack(list(losses))).backward()

    def step(self, learning_rate: float, max_grad_norm: float) -> float:
        """Clip the gradients and follow them. Returns their norm before clipping."""
        norm = clip([parameter.grad for parameter in self.parameters if parameter.grad is not None], max_grad_norm)
        if self.has_foreign_rate():
            raise InputError(
                "a scheduler or a hook changed the optimizer's lr. Set learning_rate, which takes a schedule."
            )
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get("share_of_rate", 1.0)
        self.optimizer.step()
        for group in self.optimizer.param_groups:
            group["rate_left"] = group["lr"]
        return norm.item()

    def has_foreign_rate(self) -> bool:
        """Whether someone else has set a rate, which `step` would overwrite."""
        return any(group["lr"] != group.get("rate_left", group["lr"]) for group in self.optimizer.param_groups)

    def gradient_cosines(self, losses: Sequence[Tensor]) -> np.ndarray:
        """[tasks, tasks]: how far the tasks agree on where what they share should go. Changes nothing."""
        _, shared = self._gradients_by_task(losses)
        if not shared:
            return np.eye(len(losses))
        directions = nn.functional.normalize(torch.cat(list(shared.values()), dim=1), dim=1)
        return (directions @ directions.T).numpy(force=True).astype(float)

    def state_dict(self) -> dict[str, Any]:
        balancer = dict(self.balancer.state_dict()) if self.balancer else {}
        flags = {"frozen": list(self._frozen()), "thawed": sorted(set(self._frozen_at_first) - set(self._frozen()))}
        return {"optimizer": self.optimizer.state_dict()["state"], "balancer": balancer, **flags}

    def unsaved_structure(self) -> str:
        """The optimizer's class and settings, which `state_dict` leaves to whoever makes it."""
        groups = [
            {name: len(group[name]) if name == "params" else group[name] for name in sorted(group.keys() - _RATES)}
            for group in self.optimizer.param_groups
        ]
        return f"{type(self.optimizer).__name__} {groups}"

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        if self.balancer:
            self.balancer.load_state_dict(state["balancer"])
        for index in state["frozen"] + state["thawed"]:  # any other stays as the loading class has set it
            self.parameters[index].requires_grad_(index in state["thawed"])

    def take_over(self, earlier: "Learner") -> None:
        """Go on from what another has learned of the parameters that both have."""
        if self.balancer and earlier.balancer:
            self.balancer.load_state_dict(earlier.balancer.state_dict())
        remembered = earlier.optimizer.state
        self.optimizer.state.update({each: remembered[each] for each in self.parameters if each in remembered})

    def _frozen(self) -> tuple[int, ...]:
        return tuple(index for index, parameter in enumerate(self.parameters) if not parameter.requires_grad)

    def _aggregate(self, losses: Sequence[Tensor], aggregator: nn.Module) -> None:
        """A task's own layers keep their own gradient, and the shared ones get the aggregate of all."""
        own, shared = self._gradients_by_task(losses)
        for parameter, gradient in own.items():
            parameter.grad = gradient
        if shared:
            aggregate = aggregator(torch.cat(list(shared.values()), dim=1))
            for parameter, part in zip(shared, aggregate.split([each.numel() for each in shared]), strict=True):
                parameter.grad = part.view_as(parameter)

    def _gradients_by_task(self, losses: Sequence[Tensor]) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """The gradient of each parameter that one task reaches, and [tasks, size] for each that several do."""
        trained = [parameter for parameter in self.parameters if parameter.requires_grad]
        by_task = [torch.autograd.grad(loss, trained, allow_unused=True) for loss in losses]
        own: dict[Tensor, Tensor] = {}
        shared: dict[Tensor, Tensor] = {}
        for parameter, gradients in zip(trained, zip(*by_task, strict=True), strict=True):
            reached = [gradient for gradient in gradients if gradient is not None]
            if len(reached) == 1:
                own[parameter] = reached[0].contiguous()
            elif reached:
                rows = [torch.zeros_like(parameter) if gradient is None else gradient for gradient in gradients]
                shared[parameter] = torch.stack(rows).reshape(len(rows), -1)
        return own, shared

"""The reference learner: plain PyTorch, for any module, loss, optimizer, balancing and device."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.core.errors import InputError
from rlsandbox.networks.balancing import Balance, fixed_weights, is_aggregator, make_balancer
from rlsandbox.networks.learner import Learner
from rlsandbox.networks.losses import Batch, LossName, PointLoss, as_tensor, batch_loss
from rlsandbox.networks.shared_trunk import SharedTrunk

_SAME_IN_BOTH_MODES = (nn.Linear, nn.Conv2d, nn.ReLU, nn.Tanh, nn.Flatten, nn.Sequential, nn.ModuleList)


def adam(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.Adam(parameters, fused=True)


def require_device(device: str, owner: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{owner}: device={device!r} cannot be used: {reason}. Set device=cpu.") from None


class TorchLearner(Learner):
    def __init__(
        self,
        network: SharedTrunk,
        losses: Sequence[LossName | PointLoss],
        max_grad_norm: float,
        balance: Balance = "equal",
        make_optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer] = adam,
        device: str = "cpu",
    ) -> None:
        self.network, self.losses, self.max_grad_norm, self.device = network, losses, max_grad_norm, device
        self.tasks = [network.task(index) for index in range(len(losses))]
        self.weights = fixed_weights(balance, len(losses))
        self.balancer = nn.Identity() if self.weights else make_balancer(balance, len(losses)).to(device)
        self.parameters = [p for p in (*network.parameters(), *self.balancer.parameters()) if p.requires_grad]
        self.optimizer = make_optimizer(self.parameters)
        # Switching modes costs a tenth of a small update, so it is skipped where it can change nothing.
        self._has_modes = not all(
            type(part) in _SAME_IN_BOTH_MODES or type(part).__module__ == SharedTrunk.__module__
            for part in network.modules()
        )

    def outputs(self, task: int, inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            outputs: np.ndarray = self.tasks[task](as_tensor(inputs, self.device)).cpu().numpy()
        return outputs

    def step(self, batches: Sequence[Batch], learning_rate: float) -> list[np.ndarray]:
        if self._has_modes:
            self.network.train()
        losses, predictions = [], []
        for task, batch, kind in zip(self.tasks, batches, self.losses, strict=True):
            loss, predicted = batch_loss(task(as_tensor(batch.inputs, self.device)), batch, kind)
            losses.append(loss)
            predictions.append(predicted.detach().cpu().numpy())
        if self._has_modes:
            self.network.eval()
        for parameter in self.parameters:
            parameter.grad = None
        self._backward(losses)
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = torch.cat([gradient.reshape(-1) for gradient in gradients]).norm().item()
        self._record(sum(loss.item() for loss in losses) / len(losses), norm)
        if norm > self.max_grad_norm:
            for gradient in gradients:
                gradient *= self.max_grad_norm / (norm + 1e-6)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.optimizer.step()
        return predictions

    def _backward(self, losses: list[Tensor]) -> None:
        if len(losses) == 1 and self.weights:
            losses[0].backward()
        elif self.weights:
            (torch.stack(losses) * torch.tensor(self.weights, device=self.device)).sum().backward()
        elif is_aggregator(self.balancer):
            self._aggregate(losses)
        else:
            self.balancer(torch.stack(losses)).backward()

    def _aggregate(self, losses: list[Tensor]) -> None:
        """A task's own layers keep their own gradient, and the trunk gets the aggregate of all."""
        shared = [parameter for parameter in self.network.trunk.parameters() if parameter.requires_grad]
        rows = []
        for loss in losses:
            loss.backward()
            rows += [p.grad.reshape(-1) if p.grad is not None else p.new_zeros(p.numel()) for p in shared]
            self.network.trunk.zero_grad()
        if shared:
            aggregate = self.balancer(torch.cat(rows).view(len(losses), -1))
            for parameter, part in zip(shared, aggregate.split([p.numel() for p in shared]), strict=True):
                parameter.grad = part.view_as(parameter)

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()["state"], "balancer": dict(self.balancer.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]})
        self.balancer.load_state_dict(state["balancer"])


def gradient_cosines(
    network: SharedTrunk, batches: Sequence[Batch], losses: Sequence[LossName | PointLoss]
) -> np.ndarray:
    """[tasks, tasks]: how far the tasks agree on where the trunk should go. Changes nothing."""
    shared = [parameter for parameter in network.trunk.parameters() if parameter.requires_grad]
    rows = []
    for task, (batch, kind) in enumerate(zip(batches, losses, strict=True)):
        loss, _ = batch_loss(network(as_tensor(batch.inputs, str(shared[0].device)), task), batch, kind)
        gradients = torch.autograd.grad(loss, shared, materialize_grads=True)
        rows.append(torch.cat([gradient.reshape(-1) for gradient in gradients]))
    directions = nn.functional.normalize(torch.stack(rows), dim=1)
    return (directions @ directions.T).cpu().numpy().astype(float)

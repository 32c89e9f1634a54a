"""Takes an agent back to where it was, so that a trace, a trial or an audit leaves no mark on it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsandbox.agents.base import Agent
from rlsandbox.compiled.deep.watch import Watch
from rlsandbox.core.randomness import GlobalRandomness


class Backup(Watch):
    """A watch that also keeps the tensors' values and gradients, and all random state."""

    def __init__(self, agent: Agent, names: Iterable[str] = (), objects: Iterable[object] = ()) -> None:
        self.values: list[Tensor] = []
        self.gradients: list[tuple[Tensor, Tensor | None, Tensor | None]] = []
        self.generators: list[tuple[str, np.random.Generator, Any]] = []
        self.global_randomness = GlobalRandomness(0).state_dict()
        super().__init__(agent, names, objects)

    def settle(self) -> None:
        """It is never asked to be quick."""

    def restore(self) -> None:
        for holder in dict.fromkeys(change.holder for change in self.changes()):
            holder.restore()
        for (_, tensor), value in zip(self.tensors, self.values, strict=True):
            if not torch.equal(tensor, value):
                tensor.data.copy_(value)
        for tensor, gradient, kept in self.gradients:
            tensor.grad = None if gradient is None or kept is None else gradient.copy_(kept)
        for _, array, old in self.arrays:
            if array.tobytes() != old.tobytes():
                array[...] = old
        for _, generator, state in self.generators:
            generator.bit_generator.state = state
        GlobalRandomness(0).load_state_dict(self.global_randomness)

    def given_gradients(self) -> list[tuple[str, Tensor]]:
        """The tensors whose gradient has changed."""
        before = {tensor: kept for tensor, _, kept in self.gradients}
        now = [(label, tensor, tensor.grad, before[tensor]) for label, tensor in self.tensors if tensor in before]
        return [
            (label, tensor)
            for label, tensor, new, old in now
            if (new is None) != (old is None) or (new is not None and old is not None and not torch.equal(new, old))
        ]

    def drawn_from(self) -> list[str]:
        """The generators that have moved on, but for torch's own."""
        now = GlobalRandomness(0).state_dict()
        moved = [name for name in ("python", "numpy") if not _are_equal(now[name], self.global_randomness[name])]
        own = [label for label, generator, state in self.generators if generator.bit_generator.state != state]
        return own + [f"{name}'s global generator" for name in moved]

    def _found_tensor(self, label: str, tensor: Tensor) -> None:
        super()._found_tensor(label, tensor)
        self.values.append(tensor.detach().clone())
        if tensor.is_leaf:
            self.gradients.append((tensor, tensor.grad, None if tensor.grad is None else tensor.grad.clone()))

    def _found_generator(self, label: str, generator: np.random.Generator) -> None:
        self.generators.append((label, generator, generator.bit_generator.state))


def _are_equal(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return all(map(np.array_equal, one, other))

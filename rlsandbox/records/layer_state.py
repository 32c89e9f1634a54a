"""What layers hold outside their `state_dict`, such as a noise scale that a hook anneals."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np


def named_layers(attributes: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each module in the networks among `attributes`, with its dotted name."""
    torch = sys.modules.get("torch")  # no module exists unless someone has imported torch
    for root, network in attributes.items():
        if torch and isinstance(network, torch.nn.Module):
            yield from network.named_modules(prefix=root)


def loose_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """The numbers, arrays and unregistered tensors in the modules among `attributes`, by their dotted names."""
    found = {}
    for path, module in named_layers(attributes):
        unsaved_buffers = {name: module._buffers[name] for name in sorted(module._non_persistent_buffers_set)}
        for name, value in (vars(module) | unsaved_buffers).items():
            is_plain_tensor = isinstance(value, sys.modules["torch"].Tensor) and value.grad_fn is None
            is_number = isinstance(value, int | float | np.number) and name != "training"
            if is_plain_tensor or is_number or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
                found[f"{path}.{name}"] = value
    return found


def changed_since(now: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """A number that is as it was built is left out, so that it goes on following the settings."""
    numbers = {name for name, value in now.items() if isinstance(value, int | float)}
    return {name: now[name] for name in sorted(now) if name not in numbers or now[name] != before.get(name)}


def set_loose_attributes(attributes: dict[str, Any], values: dict[str, Any]) -> None:
    for dotted_name, value in values.items():
        root, *path, name = dotted_name.split(".")
        module = attributes[root].get_submodule(".".join(path))
        device = getattr(getattr(module, name, None), "device", "cpu")
        setattr(module, name, value.to(device) if hasattr(value, "to") else value)

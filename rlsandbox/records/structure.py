"""What no file holds about networks and optimizers, so that `setup` has to build it again: classes and hooks."""

import sys
from collections.abc import Iterable
from typing import Any

from rlsandbox.records.layer_state import named_layers


def layers_of(attributes: dict[str, Any]) -> dict[str, str]:
    """What decides each layer's outputs besides its numbers, by its dotted name."""
    found = {}
    for path, layer in _layers(attributes):
        own = {name: each for name, each in vars(layer).items() if callable(each) or isinstance(each, str)}
        shapes = [f"{name} {list(each.shape)}" for name, each in layer._parameters.items() if each is not None]
        hooks = [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]
        parts = [
            *layer._modules,
            *shapes,
            *(f"{name}={_name(each)}" for name, each in sorted(own.items())),
            *["a hook"] * len(hooks),
        ]
        found[path] = f"{type(layer).__name__}({', '.join(parts)})"
    return found


def training_parts_of(attributes: dict[str, Any]) -> dict[str, str]:
    """What only further training depends on: hooks on gradients, optimizers, and any `unsaved_structure()`."""
    torch, found = sys.modules.get("torch"), {}
    for path, layer in _layers(attributes):
        tables = [layer._backward_pre_hooks, layer._backward_hooks]
        for parameter in layer.parameters(recurse=False):
            tables += [parameter._backward_hooks, parameter._post_accumulate_grad_hooks]
        found[f"the gradient hooks of {path}"] = ", ".join(
            _name(hook) for each in tables for hook in (each or {}).values()
        )
    for name, value in attributes.items():
        if torch and isinstance(value, torch.optim.Optimizer):
            found[name] = type(value).__name__
        elif hasattr(type(value), "unsaved_structure"):
            found[name] = value.unsaved_structure()
    return found


def _layers(attributes: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    """Lazy layers are left out, since they turn into others by themselves."""
    for path, layer in named_layers(attributes):
        if not isinstance(layer, sys.modules["torch"].nn.modules.lazy.LazyModuleMixin):
            yield path, layer


def _name(value: object) -> str:
    return value if isinstance(value, str) else getattr(value, "__name__", type(value).__name__)

"""Takes objects back to where they were, so that a trace, a trial or an audit leaves no mark on them."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsandbox.core.inventory import PLAIN, Inventory, Place
from rlsandbox.core.randomness import GlobalRandomness
from rlsandbox.core.tensors import as_array


class Snapshot:
    """Of all in an inventory. `copies` can spare large arrays that are known to stay as they are."""

    def __init__(
        self, inventory: Inventory, copies: Callable[[np.ndarray], bool] = lambda _: True, *, draws: bool = True
    ) -> None:
        """With `draws`, it also holds the generators of `random`, NumPy and torch."""
        self.inventory = inventory
        self._places = [*zip(inventory.places, inventory.values, strict=True)]
        self._places += [(place, place.get()) for place in inventory.numbers]
        self._containers = [(label, each, each.copy()) for label, each in inventory.containers]
        self._tensors = [(label, each, each.data, each.detach().clone()) for label, each in inventory.tensors]
        self._trainable = [each.requires_grad for _, each in inventory.tensors]
        self._arrays = [(label, each, each.copy()) for label, each in inventory.arrays if copies(each)]
        self._generators = [(label, each, _position(each)) for label, each in inventory.generators]
        self._global_generators = GlobalRandomness(0).state_dict() if draws else {}

    def values(self) -> dict[str, Any]:
        """Each number, array, tensor and generator's position as it was, by its label."""
        return (
            {place.label: value for place, value in self._places if isinstance(value, PLAIN)}
            | {label: as_array(old) for label, _, _, old in self._tensors}
            | {label: old for label, _, old in self._arrays}
            | {f"random draw from {label}": old for label, _, old in self._generators}
            | {f"random draw from {name}": old for name, old in self._global_generators.items() if name == "torch"}
        )

    def changed_places(self) -> list[tuple[Place, Any]]:
        """With what lay there."""
        return [(place, old) for place, old in self._places if not _is_same(place.get(), old)]

    def resized_containers(self) -> list[tuple[str, Any, Any]]:
        """Each with its label, and a copy of what it was."""
        resized = [each for each in self._containers if len(each[1]) != len(each[2]) or _is_other_set(*each[1:])]
        return resized + [("a layer", each, type(each)()) for each in filter(None, self.inventory.empty)]

    def moved_tensors(self) -> list[str]:
        """Those that have other memory or another shape, or that were frozen or thawed."""
        return [
            label
            for (label, tensor, data, _), trainable in zip(self._tensors, self._trainable, strict=True)
            if not (tensor.is_set_to(data) or not data.numel()) or tensor.requires_grad != trainable
        ]

    def changed_arrays(self) -> list[str]:
        return [label for label, array, old in self._arrays if array.tobytes() != old.tobytes()]

    def drawn_from(self) -> list[str]:
        """The generators that have moved on, but for torch's own."""
        now = GlobalRandomness(0).state_dict()
        own = [label for label, generator, old in self._generators if repr(_position(generator)) != repr(old)]
        shared = [name for name in ("python", "numpy") if not _are_equal(now[name], self._global_generators[name])]
        return own + [f"{name}'s global generator" for name in shared]

    def restore(self) -> None:
        changed = self.changed_places()
        holders = {id(place.holder) for place, _ in changed}
        for _, container, old in [
            *self.resized_containers(),
            *(each for each in self._containers if id(each[1]) in holders),
        ]:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(old)
        for (_, tensor, data, old), trainable in zip(self._tensors, self._trainable, strict=True):
            if tensor.is_leaf:
                tensor.data, tensor.requires_grad = data, trainable
            if not data.equal(old):  # a tensor that repeats one element cannot be written to
                data.copy_(old)
        for place, old in changed:
            if not _is_same(place.get(), old):
                # A plain assignment to an agent's setting would end its schedule.
                own = getattr(place.holder, "__dict__", None)
                (place._replace(holder=own) if isinstance(own, dict) and place.key in own else place).set(old)
        for _, array, old in self._arrays:
            if array.flags.writeable:
                array[...] = old
        for _, generator, old in self._generators:
            _set_position(generator, old)
        if self._global_generators:
            GlobalRandomness(0).load_state_dict(self._global_generators)


def _is_same(new: object, old: object) -> bool:
    return new is old or (type(new) is type(old) and isinstance(old, PLAIN) and bool(new == old))


def _is_other_set(container: object, old: object) -> bool:
    return isinstance(container, set) and container != old


def _are_equal(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return all(map(np.array_equal, one, other))


def _position(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return repr(generator) if isinstance(generator, random.SystemRandom) else generator.__getstate__()


def _set_position(generator: Any, position: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = position
    elif not isinstance(generator, random.SystemRandom):
        generator.__setstate__(position)

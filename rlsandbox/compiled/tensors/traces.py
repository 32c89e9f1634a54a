"""What tracing yields: a program, what it holds only for, and what it assigns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from rlsandbox.compiled.tensors.program import Program
from rlsandbox.compiled.tensors.trees import Flattened
from rlsandbox.core.inventory import Inventory, Reads
from rlsandbox.core.traced import Traced


@dataclass
class FirstStep:
    """A call that creates an optimizer's state. It runs eagerly, as a trace would start from zero moments each time."""

    reads: Reads
    facts: list[Any]

    uses_gradients = False


class Store(NamedTuple):
    """An assignment of a tensor or of a plain value."""

    holder: int
    """Its number among `holders_in` the inventory."""
    key: Any
    output: int | None = None
    """The output to assign, if any."""
    value: Any = None
    is_in_place: bool = False
    """Whether the program writes into the tensor that lies there."""


@dataclass(eq=False)
class Trace:
    """Its program's table holds the regions, the arguments' leaves, the inventory's numbers and the outputs."""

    program: Program
    reads: Reads
    uses_gradients: bool
    facts: list[Any]
    layout: list[Any]
    frozen_arrays: dict[int, bytes]
    variant: str
    """A digest of the plain values that it holds only for, which is the same in any process."""
    written_regions: list[int]
    written_arguments: list[int]
    stored_numbers: list[int]
    stores: list[Store]
    outputs: list[Any]
    """A tensor's signature, or a number's kind."""
    result: Any
    """The signature of the result and of what it assigned in its arguments. Their leaves are the first outputs."""
    was_audited: bool = False

    @property
    def has_effects(self) -> bool:
        """On its owner."""
        return bool(self.written_regions or self.stored_numbers or self.stores)


def roots_of(method: Traced, owner: object, call: Flattened) -> dict[str, object]:
    return {"self": owner, method.__name__: method, "argument": tuple(call.objects)}


def holders_in(inventory: Inventory) -> list[Any]:
    return [place.holder for place in inventory.places] + [each for _, each in inventory.containers] + inventory.empty

"""Holds one call of a program against the same call in PyTorch."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsandbox.compiled.audits import Outcome, audit
from rlsandbox.compiled.tensors.binding import NOT_RUN, Binding
from rlsandbox.compiled.tensors.memory import bounds_of, count_overlaps
from rlsandbox.compiled.tensors.traces import roots_of
from rlsandbox.compiled.tensors.trees import Flattened
from rlsandbox.core.inventory import Inventory
from rlsandbox.core.snapshot import Snapshot
from rlsandbox.core.tensors import as_array
from rlsandbox.core.traced import Traced, run_by

_NUDGE = 1e-6
_LARGEST_AUDITED_ARRAY = 2**16


def eagerly(method: Traced, owner: Any, given: Any) -> Any:
    with run_by(None):
        return method(owner, *given[0], **given[1])


def audited_call(
    binding: Binding, method: Traced, owner: Any, call: Flattened, given: Any
) -> tuple[Any, str | None, Snapshot]:
    """Runs the program and the method from the same start, which it returns last. The program's outcome stands."""

    def is_copied(array: np.ndarray) -> bool:
        if array.nbytes <= _LARGEST_AUDITED_ARRAY or any(array is leaf for leaf in call.leaves):
            return True
        return count_overlaps(bounds_of(array), binding.written) > 0

    def inventory() -> Inventory:
        return Inventory(roots_of(method, owner, call) | {"argument": given}, binding.trace.reads)

    def compiled() -> Outcome:
        results.append(binding.run(call))
        if results[0] is NOT_RUN:
            raise _GuardFailed
        return _outcome(results[0])

    def nudge() -> None:
        noise = torch.Generator().manual_seed(0)
        for _, tensor in inventory().tensors:
            if tensor.is_floating_point() and tensor.dim() and tensor.is_contiguous():
                tensor.data.mul_(1 + _NUDGE * torch.randn(tensor.shape, generator=noise))

    def snapshot() -> Snapshot:
        snapshots.append(Snapshot(inventory(), is_copied))
        return snapshots[-1]

    results: list[Any] = []
    snapshots: list[Snapshot] = []
    with contextlib.suppress(_GuardFailed):
        difference = audit(snapshot, compiled, lambda: _outcome(eagerly(method, owner, given)), nudge)
        return results[0], difference, snapshots[0]
    return NOT_RUN, None, snapshots[0]


class _GuardFailed(Exception):
    pass


def _outcome(result: Any) -> Outcome:
    leaves = [as_array(each).copy() if isinstance(each, Tensor) else each for each in Flattened(result).leaves]
    return {f"result {index}": each for index, each in enumerate(leaves)}

"""Runs a plain function on tensors through the real compiler, with no audit that could hide a fault."""

import torch
from torch.utils import _pytree as pytree

from rlsandbox.compiled.tensors.binding import bound, inventory_for
from rlsandbox.compiled.tensors.tracing import trace
from rlsandbox.compiled.tensors.trees import Flattened
from rlsandbox.core.traced import Traced


class Owner:
    pass


def compiled(function, *examples):
    """It is traced on `examples`. The function that it gives takes others like them, and has the `program`."""
    method, owner = Traced(lambda _, *arguments: function(*arguments)), Owner()
    call = Flattened.of_call(examples, {})
    found = trace(method, owner, call)
    binding = bound(found, inventory_for(found, method, owner, call), call)

    def run(*arguments):
        given = Flattened.of_call(arguments, {})
        assert given.signature == call.signature
        return binding.run(given)

    run.program = binding.trace.program
    return run


def calls_in(program):
    """The operations that it leaves to PyTorch."""
    return {str(kernel.nodes[0].option.op) for kernel in program.kernels if kernel.nodes[0].op in ("call", "draw")}


def copy_of(tensor):
    """With the same strides, even where they skip or repeat elements."""
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage(), 0, [size]).clone()
    return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def cloned(result):
    return [each.detach().clone() for each in pytree.tree_leaves(result) if isinstance(each, torch.Tensor)]

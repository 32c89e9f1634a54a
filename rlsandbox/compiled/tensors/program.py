"""A graph as machine code: one function of a table of addresses, which calls each kernel in turn."""

import ctypes
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from torch import Tensor
from torch.utils import _pytree as pytree

from rlsandbox.compiled.tensors.fusion import Kernel, fused
from rlsandbox.compiled.tensors.graph import DONE, PYTHON_ERROR, Buffer, Graph, Node, Ref
from rlsandbox.compiled.tensors.loops import Loops
from rlsandbox.compiled.tensors.products import Product, Transposition
from rlsandbox.compiled.tensors.simplify import simplified
from rlsandbox.compiled.tensors.vectors import INDEX, POINTER, STATUS, Writer, processor

_ALIGNMENT = 64
_Function = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)  # it passes on an exception from a call into Python

_kernels: dict[Any, int] = {}
"""The address of each kernel that this process has compiled, by its description."""
_names = (f"kernel_{number}" for number in itertools.count())


class Program:
    """`function(table)` runs it, and returns a status. The table holds the address of each of `inputs`."""

    def __init__(self, graph: Graph, inputs: Sequence[Buffer], constants: dict[Buffer, bytes]) -> None:
        nodes = simplified([*graph.guards, _END_OF_GUARDS, *graph.nodes])
        end = nodes.index(_END_OF_GUARDS)
        self.kernels = fused(nodes[:end], nodes[end + 1 :])
        self.written = {out.buffer for node in nodes for out in node.outputs}.intersection(inputs)
        self._slots = {buffer: slot for slot, buffer in enumerate(inputs)}
        plans = [_plan(kernel) for kernel in self.kernels]
        self._addresses, self._memory = _allocate([refs for _, refs in plans], constants)
        self._table = ctypes.c_void_p()
        """The one that the call in progress was given."""
        _compile_kernels({plan: len(refs) for plan, refs in plans if not isinstance(plan, Node)})
        self._calls = {id(plan): _CallInPyTorch(plan, self._address_of) for plan, _ in plans if isinstance(plan, Node)}
        (self.address,) = _compile(self._write_main(plans), optimize=False)
        self.function: Callable[[int], int] = _Function(self.address)

    def _address_of(self, ref: Ref) -> int:
        if ref.buffer in self._addresses:
            return self._addresses[ref.buffer] + ref.offset
        return ctypes.c_int64.from_address((self._table.value or 0) + 8 * self._slots[ref.buffer]).value + ref.offset

    def _write_main(self, plans: list[tuple[Any, list[Ref]]]) -> ir.Module:
        writer = Writer(ir.Module(), next(_names), 1)
        (table,) = writer.function.args

        def fixed(address: int) -> Any:
            return ir.FormattedConstant(POINTER, f"inttoptr (i64 {address} to ptr)")

        def call(address: int, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [each.type for each in arguments])
            return writer.call(writer.inttoptr(INDEX(address), kind.as_pointer()), arguments)

        def pointer_to(ref: Ref) -> Any:
            if ref.buffer in self._addresses:
                return fixed(self._address_of(ref))
            start = writer.load(writer.moved(table, self._slots[ref.buffer], torch.int64), typ=POINTER)
            return writer.moved(start, ref.offset, torch.uint8)

        writer.store(table, fixed(ctypes.addressof(self._table)))
        for kernel, (plan, refs) in zip(self.kernels, plans, strict=True):
            if isinstance(plan, Node):
                lock = call(_c_api("PyGILState_Ensure"), STATUS)
                result = call(_c_api("PyObject_CallNoArgs"), POINTER, fixed(id(self._calls[id(plan)])))
                call(_c_api("Py_DecRef"), ir.VoidType(), result)
                call(_c_api("PyGILState_Release"), ir.VoidType(), lock)
                status = writer.select(writer.icmp_unsigned("==", result, fixed(0)), STATUS(PYTHON_ERROR), STATUS(DONE))
            else:
                status = call(_kernels[plan], STATUS, *map(pointer_to, refs))
            if isinstance(plan, Node) or any(node.op == "require" for node in kernel.nodes):
                with writer.if_then(writer.icmp_unsigned("!=", status, STATUS(DONE))):
                    writer.ret(status)
        writer.ret(STATUS(DONE))
        return writer.module


_END_OF_GUARDS = Node("draw", (), ())


class _CallInPyTorch:
    """On tensors that lie in the program's own memory, or the agent's."""

    def __init__(self, node: Node, address_of: Callable[[Ref], int]) -> None:
        self._refs, self._call, self._address_of = node.refs, node.option, address_of
        self._n_outputs, self._addresses = len(node.outputs), list[int]()

    def __call__(self) -> None:
        if (addresses := list(map(self._address_of, self._refs))) != self._addresses or not addresses:
            tensors = list(map(_tensor_at, addresses, self._refs))
            inputs = iter(tensors[self._n_outputs :])
            leaves = [next(inputs) if leaf is Ref else leaf for leaf in self._call.arguments]
            self._arguments, self._keywords = pytree.tree_unflatten(leaves, self._call.structure)
            self._addresses, self._outputs = addresses, tensors
        result = self._call.op(*self._arguments, **self._keywords)
        results = [result] if isinstance(result, Tensor) else pytree.tree_leaves(result)
        for place, each in zip(self._call.results, results, strict=True):
            if place is not None:
                if each.shape != self._outputs[place].shape:
                    raise RuntimeError(f"{self._call.op} gives another shape than when it was traced")
                self._outputs[place].copy_(each)


def _tensor_at(address: int, ref: Ref) -> Tensor:
    if not ref.size:
        return torch.empty(ref.shape, dtype=ref.dtype)
    memory = (ctypes.c_char * ref.extent).from_address(address)
    return torch.frombuffer(memory, dtype=ref.dtype).as_strided(ref.shape, ref.strides)


def _plan(kernel: Kernel) -> tuple[Any, list[Ref]]:
    """A description of its code, or else the node to call PyTorch for, and the refs that it takes."""
    if kernel.shape is not None:
        return Loops.of(kernel)
    (node,) = kernel.nodes
    kind: Any = {"product": Product, "copy": Transposition}.get(node.op)
    return kind.of(node) if kind else (node, node.refs)


def _allocate(refs_by_kernel: list[list[Ref]], constants: dict[Buffer, bytes]) -> tuple[dict[Buffer, int], np.ndarray]:
    """A temporary buffer takes the place of one of its size that is done with, and so likely still in the cache."""
    own = [
        dict.fromkeys(r.buffer for r in refs if r.buffer.is_temporary or r.buffer in constants)
        for refs in refs_by_kernel
    ]
    last_use = {buffer: index for index, buffers in enumerate(own) for buffer in buffers}
    offsets, free, end = dict[Buffer, int](), defaultdict[int, list[int]](list), 0
    for index, buffers in enumerate(own):
        for buffer in (each for each in buffers if each not in offsets):
            if buffer.is_temporary and free[buffer.size]:
                offsets[buffer] = free[buffer.size].pop()
            else:
                offsets[buffer], end = end, end + (buffer.size // _ALIGNMENT + 1) * _ALIGNMENT
        for buffer in (each for each in buffers if each.is_temporary and last_use[each] == index):
            free[buffer.size].append(offsets[buffer])
    memory = np.zeros(end + _ALIGNMENT, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
    for buffer in constants.keys() & offsets.keys():
        ctypes.memmove(start + offsets[buffer], constants[buffer], buffer.size)
    return {buffer: start + offset for buffer, offset in offsets.items()}, memory


def _compile_kernels(parameter_counts: dict[Any, int]) -> None:
    module, new = ir.Module(), [plan for plan in parameter_counts if plan not in _kernels]
    for plan in new:
        plan.write(Writer(module, next(_names), parameter_counts[plan]))
    _kernels.update(zip(new, _compile(module, optimize=True) if new else (), strict=True))


def _compile(module: ir.Module, *, optimize: bool) -> list[int]:
    """The address of each function that it defines. The loops are in vectors already, so few passes are needed."""
    machine, engine = _compiler(optimize)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    if optimize:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    engine.add_object_file(binding.ObjectFileRef.from_data(machine.emit_object(parsed)))
    engine.finalize_object()
    return [engine.get_function_address(each.name) for each in module.functions if not each.is_declaration]


@functools.cache
def _compiler(optimize: bool) -> tuple[Any, Any]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = processor()
    features += ",-prefer-256-bit" if processor().lanes == 16 else ""
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(name, features, opt=2 if optimize else 0, jit=True)
    return machine, binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


def _c_api(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0

"""Groups a graph's nodes into kernels. Nodes of one shape share a loop, and pass their values in registers."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rlsandbox.compiled.tensors.graph import REDUCTIONS, SCATTERS, Buffer, Node, Ref, Shape
from rlsandbox.compiled.tensors.products import is_transposition

_MOST_NODES = 48
"""With more in one loop, values no longer fit in registers, and like work no longer gives like kernels."""


@dataclass
class Kernel:
    shape: Shape | None
    """None where it holds one node with code of its own."""
    nodes: list[Node] = field(default_factory=list)
    reduced: tuple[int, ...] | None = None
    stored: set[Ref] = field(default_factory=set)
    """The outputs that must reach memory."""


class _Access(NamedTuple):
    kernel: int
    ref: Ref | None
    """None unless the loop touches just the element that it is at."""
    writes: bool


def fused(*stages: list[Node]) -> list[Kernel]:
    """No node moves into an earlier stage."""
    kernels: list[Kernel] = []
    for nodes in stages:
        kernels += _fused_stage(nodes)
    readers: dict[Buffer, set[tuple[int, Ref]]] = defaultdict(set)
    for index, kernel in enumerate(kernels):
        made: set[Ref] = set()
        for node in kernel.nodes:
            for ref in [*node.reads, *(node.outputs if node.op == "put_add" else ())]:
                if ref not in made:
                    readers[ref.buffer].add((index, ref))
            made.update(node.outputs)
    for kernel in kernels:
        outputs = (out for node in kernel.nodes for out in node.outputs)
        kernel.stored = {out for out in outputs if not out.buffer.is_temporary or readers[out.buffer]}
    return kernels


def _fused_stage(nodes: list[Node]) -> list[Kernel]:
    # Work on single numbers that needs no tensor goes first, so that it parts no loops.
    kernels, history = [Kernel(())], defaultdict[Buffer, list[_Access]](list)
    by_shape: dict[Shape | None, list[int]] = defaultdict(list, {(): [0]})
    for node in nodes:
        accesses = _accesses(node)
        earliest = max(
            (
                earlier.kernel + (ref is None or ref != earlier.ref)
                for buffer, ref, writes in accesses
                for earlier in history[buffer]
                if writes or earlier.writes
            ),
            default=0,
        )
        alone = node.op in ("call", "draw", "product") or is_transposition(node)
        shape = None if alone else node.refs[0].shape
        open_to_it = [index for index in by_shape[shape] if index >= earliest and _fits(node, kernels[index])]
        if open_to_it:
            index = open_to_it[0] if math.prod(shape or ()) == 1 or open_to_it[0] == earliest else open_to_it[-1]
        else:
            by_shape[shape].append(index := len(kernels))
            kernels.append(Kernel(shape))
        kernels[index].nodes.append(node)
        if node.op in REDUCTIONS:
            kernels[index].reduced = node.option
        for buffer, ref, writes in accesses:
            history[buffer].append(_Access(index, ref, writes))
    return [kernel for kernel in kernels if kernel.nodes]


def _fits(node: Node, kernel: Kernel) -> bool:
    if kernel.shape is None or (kernel.shape and len(kernel.nodes) >= _MOST_NODES):
        return False
    if node.op in SCATTERS:  # a reduction would change the order of its writes
        return kernel.reduced is None
    has_scatter = any(each.op in SCATTERS for each in kernel.nodes)
    return node.op not in REDUCTIONS or (kernel.reduced in (None, node.option) and not has_scatter)


def _accesses(node: Node) -> list[tuple[Buffer, Ref | None, bool]]:
    is_loop = node.op not in ("call", "draw", "product")
    writes_in_step = is_loop and node.op not in (*REDUCTIONS, *SCATTERS)
    indexed = node.inputs[0] if node.op == "take" else None
    return [(out.buffer, out if writes_in_step else None, True) for out in node.outputs] + [
        (ref.buffer, ref if is_loop and ref is not indexed else None, False) for ref in node.reads
    ]

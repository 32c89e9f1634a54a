"""Drops the nodes that repeat others, that only copy, or whose results go unused."""

from collections import Counter
from typing import Any

from rlsandbox.compiled.tensors.graph import REDUCTIONS, SCATTERS, Buffer, Constant, Node, Operand, Ref


def simplified(nodes: list[Node]) -> list[Node]:
    return _without_unused(_without_repeats(nodes))


def _without_repeats(nodes: list[Node]) -> list[Node]:
    writes = Counter(out.buffer for node in nodes for out in node.outputs)
    versions: Counter[Buffer] = Counter()
    moved: dict[Buffer, tuple[Buffer, int]] = {}
    constants: dict[Buffer, Constant] = {}
    first_of_kind: dict[Any, Buffer] = {}
    kept = []

    def current(operand: Operand, *, may_be_constant: bool) -> Operand:
        if not isinstance(operand, Ref):
            return operand
        buffer, offset = moved.get(operand.buffer, (operand.buffer, 0))
        if may_be_constant and buffer in constants and constants[buffer].dtype == operand.dtype:
            return constants[buffer]
        return operand._replace(buffer=buffer, offset=offset + operand.offset)

    for node in nodes:
        may_be_constant = node.op not in ("call", "draw", "product", "take", "require", *REDUCTIONS, *SCATTERS)
        node = node._replace(inputs=tuple(current(each, may_be_constant=may_be_constant) for each in node.inputs))
        if (out := _sole_definition(node, writes)) is not None:
            source = node.inputs[0] if node.op == "copy" else None
            if isinstance(source, Constant) and source.dtype == out.dtype:
                constants[out.buffer] = source
            is_final = isinstance(source, Ref) and versions[source.buffer] == writes[source.buffer]
            if isinstance(source, Ref) and is_final and source[2:] == out[2:]:
                moved[out.buffer] = source.buffer, source.offset
                continue
            kind = node.op, out[1:], node.inputs, tuple(versions[each.buffer] for each in node.reads), node.option
            if (first := first_of_kind.setdefault(kind, out.buffer)) is not out.buffer:
                moved[out.buffer] = first, 0
                continue
        versions.update(out.buffer for out in node.outputs)
        kept.append(node)
    return kept


def _sole_definition(node: Node, writes: Counter[Buffer]) -> Ref | None:
    """Its output, if that is the whole of a temporary buffer which no other node writes to."""
    if node.op in ("call", "draw", "require", *SCATTERS):
        return None
    (out,) = node.outputs
    is_whole = out.fills_buffer or (node.op in REDUCTIONS and out.extent == out.buffer.size)
    return out if out.buffer.is_temporary and writes[out.buffer] == 1 and is_whole else None


def _without_unused(nodes: list[Node]) -> list[Node]:
    """A draw stays, as it moves the generator on, and so does a call, which may be a check."""
    needed: set[Buffer] = set()
    checks: dict[Any, Node] = {}
    kept = []
    for node in reversed(nodes):
        is_used = any(out.buffer in needed or not out.buffer.is_temporary for out in node.outputs)
        if is_used or node.op == "draw" or not node.outputs:
            needed.update(each.buffer for each in node.reads)
            kept.append(node)
    return [node for node in reversed(kept) if node.op != "require" or checks.setdefault(node, node) is node]

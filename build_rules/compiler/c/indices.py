"""Find the elements that a statement accesses, so that routines.py can reach neighbours through one pointer."""

from collections.abc import Iterator
from typing import Any

import tvm
from tvm import tirx


def split_offset(index: Any) -> tuple[Any, int]:
    """Split an index into its variable part, or None, and a constant offset."""
    if isinstance(index, tirx.IntImm):
        return None, index.value
    if isinstance(index, tirx.Add | tirx.Sub) and isinstance(index.b, tirx.IntImm):
        return index.a, index.b.value if isinstance(index, tirx.Add) else -index.b.value
    return index, 0


def accesses(store: Any) -> Iterator[tuple[Any, Any]]:
    """The elements that a store always accesses. One under a condition is left out: it may be out of bounds."""
    if isinstance(store, tirx.BufferStore):
        yield store.buffer, store.indices[0]
    pending = [store.value]
    while pending:
        node = pending.pop()
        if isinstance(node, tvm.ir.TensorLoad):
            yield node.source, node.indices[0]
        elif isinstance(node, tirx.Cast):
            pending.append(node.value)
        elif isinstance(node, tirx.Add | tirx.Sub | tirx.Mul | tirx.Min | tirx.Max | tirx.BitwiseXor):
            pending += [node.b, node.a]
        elif isinstance(node, tvm.ir.Call) and node.op.name == "tirx.call_pure_extern":
            pending += reversed(node.args[1:])

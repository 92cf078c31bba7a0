"""How long each buffer of a plan lives, and where its constants, inputs and outputs lie."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from build_rules.compiler.graph import Graph, Value
from build_rules.compiler.plan.arena import Lifetime

ALIGNMENT = 64  # A cache line, so that no vector straddles two.


def aligned(size: int) -> int:
    return max(-(-size // ALIGNMENT), 1) * ALIGNMENT


def lifetimes(steps: Sequence[Iterable[Value]]) -> dict[Value, Lifetime]:
    """For each value that is not a constant, the first and the last step that names it."""
    found: dict[Value, Lifetime] = {}
    for now, values in enumerate(steps):
        for value in values:
            if value.data is None:
                found[value] = Lifetime(aligned(value.bytes), found[value].first if value in found else now, now)
    return found


def pack_constants(steps: Sequence[Iterable[Value]]) -> tuple[dict[Value, int], bytes]:
    """The offset of each constant, and the bytes of all, in the order of their first use."""
    offsets: dict[Value, int] = {}
    known: dict[bytes, int] = {}
    packed = bytearray()
    for values in steps:
        for value in values:
            if value.data is not None and value not in offsets:
                data = value.data.astype(value.data.dtype.newbyteorder("<")).tobytes()
                if data not in known:
                    known[data] = len(packed)
                    packed += data.ljust(aligned(len(data)), b"\0")
                offsets[value] = known[data]
    return offsets, bytes(packed)


def interface_offsets(graph: Graph) -> tuple[dict[str, list[int]], int]:
    """For an arena that holds nothing else: the offsets of the "inputs" and of the "outputs", and its size."""
    *offsets, size = accumulate((aligned(value.bytes) for value in (*graph.inputs, *graph.outputs)), initial=0)
    return {"inputs": offsets[: len(graph.inputs)], "outputs": offsets[len(graph.inputs) :]}, size

"""The table of passes, in the order in which they run. To add a pass, write it in this package and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

from build_rules.compiler.graph import Graph
from build_rules.compiler.isa import Isa
from build_rules.compiler.passes import dead_filters, dilation, fusion, lookups, padding, state, widening
from build_rules.compiler.passes.check import check
from build_rules.project.schema import Preference


@dataclass(frozen=True)
class Pass:
    name: str  # Named in the error if the pass breaks the graph.
    run: Callable[[Graph, Isa, Preference], Graph]


PASSES = (
    Pass("restore dilation", dilation.dilate),
    Pass("read state in place", state.read_in_place),
    Pass("read int8 in place of its int16 copy", widening.read_narrow),
    Pass("tabulate functions of a byte", lookups.tabulate),
    Pass("remove dead filters", dead_filters.remove_dead_filters),
    Pass("fuse padding", padding.fuse_padding),
    Pass("fuse element-wise layers", fusion.fuse_followers),
)


def run_passes(graph: Graph, isa: Isa, prefer: Preference) -> Graph:
    """Return the graph with one layer for each kernel. A tuning log never changes the result."""
    check(graph)
    for each in PASSES:
        graph = each.run(graph, isa, prefer)
        check(graph, after=f'the pass "{each.name}"')
    return graph

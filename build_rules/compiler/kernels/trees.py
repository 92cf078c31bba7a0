"""Ensembles of decision trees."""

from build_rules.base.errors import EdgeError
from build_rules.compiler.graph import Layer, Trees
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import Kernel


def trees(operator: Trees, layer: Layer, isa: Isa) -> Kernel:
    raise EdgeError("decision trees have no kernel yet")

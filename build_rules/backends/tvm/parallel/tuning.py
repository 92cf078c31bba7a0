"""The kernels of a float model that can be tuned on a Linux board, and their candidate schedules.

A key holds only shapes and layouts, so retraining keeps it. A kernel has at most 16 candidates, with the default first.
All add the products in the same order. `codegen.generate` takes `schedules={key: candidate}`, and ignores an entry that
is not a candidate, so a stale tuning log can slow a model but not break it.

Kernels do not affect each other's choices. So trial i can give every kernel its candidate i, and 16 builds try them
all. `EDGE_LAYER_HOOK` times the layers in llvm/ and opencl/, and the model's JSON file has their keys.

A quantised model has the keys and candidates of compiler/plan/schedules.py instead.
"""

from dataclasses import asdict

from build_rules.backends.tvm.parallel.layout import convolution_of, images_to_move
from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.backends.tvm.parallel.tiles import Convolution, candidates
from build_rules.compiler.graph import Conv, Dense, Graph, Layer
from build_rules.compiler.macs import multiply_accumulates
from build_rules.compiler.plan.schedules import Tunable


def tunables(graph: Graph, machine: Machine) -> list[Tunable]:
    """`machine` is MALI for OpenCL, and a `cpu_machine` otherwise. Kernels are in the order of their first use."""
    moved = images_to_move(graph)
    users: dict[Convolution, list[Layer]] = {}
    for layer in graph.layers:
        if isinstance(layer.operator, Conv | Dense):
            users.setdefault(convolution_of(layer, moved), []).append(layer)
    found = []
    for shape, layers in users.items():
        tiles = candidates(shape, machine)
        schedules = tuple({name: int(value) for name, value in asdict(tile).items()} for tile in tiles)
        found.append(Tunable(shape.key, tuple(layers), multiply_accumulates(layers[0]), schedules))
    return found

"""Which kernels of a float model can be tuned on a Linux board, and the schedules to choose from.

A search goes like this:

1. `tunables(load_graph(path), machine)` lists each distinct convolution and dense layer. `machine` is
   `cpu_machine(llvm_target(arch, cpu))` for the emitters `llvm` and `vm`, whose kernels are the same, and `MALI` for
   `opencl`. A key holds shapes and layouts only, so it survives retraining. A candidate is plain data, for a log to
   keep as it is. There are 16 at most; the first is the default, and the likeliest follow.
2. Each emitter's `codegen.generate` takes `schedules={key: candidate}`. It ignores an entry that is not among its
   kernel's candidates, so a stale log can slow a model but not break it.
3. Kernels do not affect each other's choices. So trial i can give every kernel its candidate i, and 16 builds of the
   whole model try all. Compile `P.c` with `EDGE_LAYER_HOOK` to time its layers, whose keys are in `P.json`. The hook
   is in `llvm` and in `opencl`, which then waits for the GPU after each layer.

Every candidate adds the products in the same order. A quantised model has the C emitter's kernels, keys and
candidates instead: see `backends.tvm.schedules`.
"""

from dataclasses import asdict

from build_rules.backends.tvm.parallel.layout import channels_last, convolution_of
from build_rules.backends.tvm.parallel.machine import Machine
from build_rules.backends.tvm.parallel.tiles import Convolution, candidates
from build_rules.compiler.graph import Conv, Dense, Graph, Layer
from build_rules.compiler.plan.schedules import Tunable, multiply_accumulates


def tunables(graph: Graph, machine: Machine) -> list[Tunable]:
    """In the order of their first use."""
    moved = channels_last(graph)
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

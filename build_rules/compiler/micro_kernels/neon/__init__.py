"""Kernels for int8 and uint8 on AArch64. They use only Armv8.0's NEON, which has no dot product.

A vector holds neighbouring channels, and sums are rescaled while they are still in registers. So these kernels do not
use kernels/banded/, which finishes one filter at a time. The iterations of their outer loops share no scratch space,
which lets backends/tvm/llvm/sharing.py divide them among threads.

    patches.py      how a convolution or dense layer divides into iterations, and the cycles that it takes
    filters.py      their loops and weights, around conv.c.j2 and depthwise.c.j2
    finish.py       how sums become outputs
    elementwise.py  adds, and functions of a byte
    pool.py         pools
    support.c.j2    the operations on 8 channels: vectors.c.j2 has them in NEON, and plain.c.j2 in plain C
"""

from dataclasses import replace

from build_rules.compiler.graph import Add, Conv, Dense, Layer, Lookup, Pool
from build_rules.compiler.kernels.table import KernelSpec, spec_for
from build_rules.compiler.micro_kernels.neon import elementwise, filters, pool
from build_rules.compiler.micro_kernels.neon.patches import LANES


def choose(layer: Layer) -> KernelSpec | None:
    if any(value.dtype not in ("int8", "uint8") for value in (*layer.inputs, *layer.outputs)):
        return None
    match layer.operator:
        case Conv(channels_first=False) | Dense() if layer.operator.filters.bias.dtype != "int64":
            return replace(spec_for(layer), build=filters.kernel, tilings=filters.tilings)
        case Add() if all(source.elements == layer.outputs[0].elements >= LANES for source in layer.inputs):
            return replace(spec_for(layer), build=elementwise.add)
        case Lookup() if layer.outputs[0].elements >= 2 * LANES:
            return replace(spec_for(layer), build=elementwise.lookup)
        case Pool() if layer.outputs[0].shape[3] >= LANES:
            return replace(spec_for(layer), build=pool.kernel)
    return None

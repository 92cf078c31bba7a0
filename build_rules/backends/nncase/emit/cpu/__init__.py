"""The operators of nncase's stack machine, as loops.

Each function takes an instruction's fields in the order of opcode.h, and its operands in the order in which
src/runtime/stackvm/ops/ expects them. The arithmetic, and the order of each sum, are those of
src/kernels/cpu/reference/.
"""

from collections.abc import Callable, Mapping

from build_rules.backends.nncase.emit.cpu import elementwise, movement, reductions, windows
from build_rules.backends.nncase.emit.loops import CpuLayer

OPERATORS: Mapping[str, Callable[..., CpuLayer]] = {
    "binary": elementwise.binary,
    "broadcast": movement.broadcast,
    "compare": elementwise.compare,
    "conv2d": windows.conv2d,
    "convert": elementwise.convert,
    "copy": movement.copy,
    "dequantize": elementwise.dequantize,
    "gather": movement.gather,
    "layer_normalization": reductions.layer_normalization,
    "lut1d": elementwise.lut1d,
    "matmul": reductions.matmul,
    "pad": movement.pad,
    "quantize": elementwise.quantize,
    "reduce": reductions.reduce,
    "reduce_arg": reductions.reduce_arg,
    "reduce_window2d": windows.reduce_window2d,
    "resize_image": windows.resize_image,
    "sigmoid": elementwise.sigmoid,
    "slice": movement.strided_slice,
    "softmax": reductions.softmax,
    "ternary": elementwise.ternary,
    "transpose": movement.transpose,
    "unary": elementwise.unary,
}

"""Adds without broadcasting, and functions of a byte. Their results are those of kernels/elementwise.py."""

import numpy as np
from tvm import tirx

from build_rules.compiler.graph import Add, Array, Layer, Lookup
from build_rules.compiler.integers import Multiplier, as_int8
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.elementwise import by_byte
from build_rules.compiler.kernels.factors import ADD_FRACTION_BITS, CommonScale
from build_rules.compiler.kernels.kernel import CFunction, Kernel
from build_rules.compiler.kernels.nest import Buffer, Nest, address, buffer, table
from build_rules.compiler.micro_kernels.neon.finish import finishing_function, form_of, scales_of
from build_rules.compiler.micro_kernels.neon.patches import LANES

_PIECE = 1024  # The elements of one iteration. The last one also takes the remainder.


def add(operator: Add, layer: Layer, isa: Isa) -> Kernel:
    (result,) = layer.outputs
    common = CommonScale.of(layer)
    factors = (*common.factors, common.scale / result.scale)
    multipliers = [Multiplier.of(factor) for factor in factors]
    content = scales_of(np.zeros(len(factors)), multipliers, once=False)[..., None].repeat(LANES, axis=2)
    finish = finishing_function(multipliers[2:], operator.clamp, result, LANES)
    # A factor of 1/2, which the operand with the larger scale has, needs no rounding.
    operands = tuple(
        (x.dtype, as_int8(x.zero_point, x), factor != 0.5 and form_of([each], once=False, is_rectified=False))
        for x, factor, each in zip(layer.inputs, factors, multipliers, strict=False)
    )
    values = {"operands": operands, "bits": ADD_FRACTION_BITS, "dtype": result.dtype, "finish": finish.name}
    sources = [buffer(name, x.dtype, x.elements) for name, x in zip("ab", layer.inputs, strict=True)]
    y = buffer("y", result.dtype, result.elements)
    return _in_pieces("add", sources, content, y, (finish, CFunction.of("neon/add", values, writes=(3,))))


def lookup(operator: Lookup, layer: Layer, isa: Isa) -> Kernel:
    (source,) = layer.inputs
    x, y = (buffer(name, "uint8", source.elements) for name in "xy")
    content = by_byte(operator.table.astype(np.uint8), source)
    return _in_pieces(operator.name, [x], content, y, (CFunction.of("neon/lookup", {}, writes=(2,)),))


def _in_pieces(name: str, sources: list[Buffer], content: Array, y: Buffer, functions: tuple[CFunction, ...]) -> Kernel:
    """The last of `functions` is the micro-kernel."""
    nest, constants, elements = Nest(), table("table", content), int(y.shape[0])
    with nest.loop("piece", max(elements // _PIECE, 1)) as piece:
        start = tirx.const(_PIECE) * piece
        count = tirx.Select(start + 2 * _PIECE > elements, elements - start, tirx.const(_PIECE))
        nest.call(functions[-1], *(address(x, start) for x in sources), address(constants), address(y, start), count)
    return Kernel(name, nest.function([*sources, constants, y]), (content,), c_functions=functions)

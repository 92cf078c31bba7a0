"""Add or subtract two tensors of int8. The steps are those of `sum_of` in kernels/elementwise.py."""

from build_rules.compiler.graph import Add, Layer, Subtract
from build_rules.compiler.integers import Multiplier
from build_rules.compiler.kernels.elementwise import ADD_FRACTION_BITS
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.micro_kernels.helium.listing import LANES, VectorListing, clamp

_HALF = Multiplier.of(0.5)  # The factor of the input that has the larger scale.


def adding_function(layer: Layer) -> CFunction | None:
    (result,), operator = layer.outputs, layer.operator
    assert isinstance(operator, Add | Subtract)
    if any(value.dtype != "int8" for value in (*layer.inputs, result)):
        return None
    common = 2 * max(source.scale for source in layer.inputs)
    terms = tuple((source.zero_point, Multiplier.of(source.scale / common)) for source in layer.inputs)
    total = Multiplier.of(common / 2**ADD_FRACTION_BITS / result.scale)
    if total.exponent >= 0 or any(each.exponent >= 0 and each != _HALF for _, each in terms):
        return None
    outputs = result.zero_point, int(operator.clamp[0]), int(operator.clamp[1])
    subtracts = isinstance(operator, Subtract)
    values = {"terms": terms, "total": total, "outputs": outputs, "bits": ADD_FRACTION_BITS, "subtracts": subtracts}
    return CFunction.of("helium/add", values | {"listing": _listing(terms, total, outputs, subtracts)}, writes=(2,))


def _listing(
    terms: tuple[tuple[int, Multiplier], ...], total: Multiplier, outputs: tuple[int, int, int], subtracts: bool
) -> tuple[str, ...]:
    """r0 and r1 point at the inputs, r2 at the outputs, and r3 counts them."""
    code, (zero, low, high) = VectorListing(), outputs
    free, body = iter(("r4", "r5", "r6", "r7", "r8", "r9")), list[str]()

    def constant(number: int) -> str:
        code.set(register := next(free), number % 2**32)
        return register

    def rescale(q: str, sign: str, multiplier: Multiplier, *, is_signed: bool = True) -> None:
        body.append(f"vqrdmulh.s32 {q}, {q}, {constant(multiplier.mantissa)}")
        body.extend((f"vshr.s32 {sign}, {q}, #31", f"vadd.i32 {q}, {q}, {sign}") if is_signed else ())
        body.append(f"vrshr.s32 {q}, {q}, #{-multiplier.exponent}")

    code.fill("q2", low, "r4")
    code.fill("q3", high, "r4")
    for at, (zero_point, multiplier) in enumerate(terms):
        q, is_half = f"q{at}", multiplier == _HALF
        body += f"vldrb.s32 {q}, [r{at}], #{LANES}", f"vsub.i32 {q}, {q}, {constant(zero_point)}"
        body.append(f"vshl.i32 {q}, {q}, #{ADD_FRACTION_BITS - is_half}")
        if not is_half:
            rescale(q, "q4", multiplier)
    body.append(f"{'vsub' if subtracts else 'vadd'}.i32 q0, q0, q1")
    rescale("q0", "q4", total, is_signed=low < zero)
    body += *clamp("q0", constant(zero), "q2", "q3"), f"vstrb.32 q0, [r2], #{LANES}"
    code.emit("dlstp.32 lr, r3", "1:")
    with code.interleaved():
        code.emit(*body)
    code.emit("letp lr, 1b")
    return tuple(code.lines)

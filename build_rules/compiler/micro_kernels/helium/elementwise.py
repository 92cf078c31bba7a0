"""Add, subtract or multiply two tensors of int8. The steps are those of kernels/elementwise.py."""

from build_rules.compiler.graph import Add, Layer, Multiply, Subtract
from build_rules.compiler.integers import Multiplier, integer_bounds
from build_rules.compiler.kernels.factors import ADD_FRACTION_BITS, CommonScale, product_factor
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.micro_kernels.helium.listing import LANES, VectorListing, clamp

_HALF = Multiplier.of(0.5)  # The factor of the input that has the larger scale.


class _Loop:
    """A loop over four elements at a time. r0 and r1 point at the inputs, r2 at the outputs, and r3 counts them."""

    def __init__(self, operator: Add | Subtract | Multiply, layer: Layer) -> None:
        self.body: list[str] = []
        self._code, self._free = VectorListing(), iter(("r4", "r5", "r6", "r7", "r8", "r9"))
        self._outputs = layer.outputs[0].zero_point, *integer_bounds(operator.clamp)
        self._code.fill("q2", self._outputs[1], "r4")
        self._code.fill("q3", self._outputs[2], "r4")

    def _constant(self, number: int) -> str:
        self._code.set(register := next(self._free), number % 2**32)
        return register

    def load(self, at: int, zero_point: int) -> None:
        """Put that input, less its zero point, into q0 or q1."""
        self.body += f"vldrb.s32 q{at}, [r{at}], #{LANES}", f"vsub.i32 q{at}, q{at}, {self._constant(zero_point)}"

    def rescale(self, q: str, multiplier: Multiplier, *, is_signed: bool = True) -> None:
        self.body.append(f"vqrdmulh.s32 {q}, {q}, {self._constant(multiplier.mantissa)}")
        self.body += (f"vshr.s32 q4, {q}, #31", f"vadd.i32 {q}, {q}, q4") if is_signed else ()
        self.body.append(f"vrshr.s32 {q}, {q}, #{-multiplier.exponent}")

    def finish(self, total: Multiplier) -> dict[str, object]:
        """Rescale and store q0. Return the values for a template."""
        code, (zero, low, _) = self._code, self._outputs
        self.rescale("q0", total, is_signed=low < zero)
        self.body += *clamp("q0", self._constant(zero), "q2", "q3"), f"vstrb.32 q0, [r2], #{LANES}"
        code.emit("dlstp.32 lr, r3", "1:")
        with code.interleaved():
            code.emit(*self.body)
        code.emit("letp lr, 1b")
        return {"total": total, "outputs": self._outputs, "listing": tuple(code.lines)}


def adding_function(layer: Layer) -> CFunction | None:
    (result,), operator = layer.outputs, layer.operator
    assert isinstance(operator, Add | Subtract)
    if any(value.dtype != "int8" for value in (*layer.inputs, result)):
        return None
    common = CommonScale.of(layer)
    terms = tuple(zip((source.zero_point for source in layer.inputs), common.multipliers, strict=True))
    total = Multiplier.of(common.scale / result.scale)
    if total.exponent >= 0 or any(each.exponent >= 0 and each != _HALF for _, each in terms):
        return None
    loop, subtracts = _Loop(operator, layer), isinstance(operator, Subtract)
    for at, (zero_point, multiplier) in enumerate(terms):
        loop.load(at, zero_point)
        loop.body.append(f"vshl.i32 q{at}, q{at}, #{ADD_FRACTION_BITS - (multiplier == _HALF)}")
        if multiplier != _HALF:
            loop.rescale(f"q{at}", multiplier)
    loop.body.append(f"{'vsub' if subtracts else 'vadd'}.i32 q0, q0, q1")
    values = {"terms": terms, "bits": ADD_FRACTION_BITS, "subtracts": subtracts}
    return CFunction.of("helium/add", values | loop.finish(total), writes=(2,))


def multiplying_function(layer: Layer) -> CFunction | None:
    operator, zeros = layer.operator, tuple(source.zero_point for source in layer.inputs)
    assert isinstance(operator, Multiply)
    total = Multiplier.of(product_factor(layer, operator.precision))
    if total.exponent >= 0:
        return None
    loop = _Loop(operator, layer)
    for at, zero_point in enumerate(zeros):
        loop.load(at, zero_point)
    loop.body.append("vmul.i32 q0, q0, q1")
    return CFunction.of("helium/multiply", {"zeros": zeros} | loop.finish(total), writes=(2,))

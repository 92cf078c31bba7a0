"""Rescale eight sums to int8 in the vector unit, with exactly TFLite Micro's rounding.

No lane multiplies more than 16 bits. So the product of a sum and its 31-bit mantissa is built from four parts in QACC,
whose lanes have 40 bits, from the lowest part up. SRCMB shifts QACC right between them, which carries exactly.

SRCMB shifts every lane alike. A channel's own part of the shift is therefore a multiplication by a power of two, which
can make up for six bits. Channels whose shifts lie further apart form "tiers", and each tier has its own SRCMB.
If a shift is too small for those steps, all the sums are "lifted": shifted left first.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from build_rules.compiler.graph import Array, Filters
from build_rules.compiler.integers import Multiplier, as_int8, clamp, limits
from build_rules.compiler.kernels.banded.micro_kernel import Operands
from build_rules.compiler.kernels.weights import centred_weights, multipliers_of, totals_by_sign
from build_rules.compiler.micro_kernels.pie.listing import Constants, Listing

LANES = 8
# The vector registers: the two parts of the sums, one for results that are dropped, and -2^15 in every lane.
LOW, HIGH, UNUSED, SIGN = 0, 1, 4, 7
FOR_CONSTANTS = (2, 3, 6)
_FOR_TIERS = (LOW, HIGH, UNUSED, 5)
_TIER_BITS = 7
_MOST_LIFT = 6  # A depthwise layer lifts its weights, and 512 of their products must stay below 2^30.


@dataclass(frozen=True)
class Scaling:
    low_bits: int  # The sums come as HIGH * 2^low_bits + LOW, once they are lifted.
    lift: int
    weights: Array  # [filter, row, column, channel], less their zero points. A constant filter's are 0.
    bias: Array  # With the input's zero point folded in.
    rows: dict[str, Array]  # One int16 for each filter. They are in the order of their use.
    shift: int  # Of the SRCMB that gives the first tier.
    tiers: tuple[int, ...]  # How many bits further each tier is shifted than the first.
    rounds_once: bool
    bounds: tuple[int, int]

    @property
    def instructions(self) -> int:
        return 7 + 2 * len(self.tiers) + len(self.rows)

    @cached_property
    def has_int8_weights(self) -> bool:
        return bool((self.weights == self.weights.astype(np.int8)).all())

    @cached_property
    def is_uniform(self) -> bool:
        return all((row == row[0]).all() for row in self.rows.values())

    def table(self, groups: int, multiple: int) -> Array:
        """The rows as [eight filters, row, filter]. A group's last filter is repeated up to a multiple of filters."""
        rows = np.array(list(self.rows.values())).reshape(len(self.rows), groups, -1)
        rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % multiple)], mode="edge")
        return rows.reshape(len(rows), -1, LANES).transpose(1, 0, 2).astype("<i2")

    def values(self) -> dict[str, object]:
        """For the plain C of parts.j2."""
        form = {"low_bits": self.low_bits, "tiers": self.tiers, "once": self.rounds_once, "bounds": self.bounds}
        return form | {"rows": tuple(self.rows), "lift": self.lift}

    def start(self, code: Listing, constants: Constants) -> None:
        """The instructions that do not need the sums yet."""
        code.add("ee.zero.qacc")
        if not (self.rounds_once or self.lift):
            constants.multiply(SIGN, SIGN, "u16")  # The first rounding adds 2^30.
        constants.prepare()

    def finish(self, code: Listing, constants: Constants, distance: int) -> None:
        """Store eight outputs at `y`, and move that on."""
        lowest = constants.take()
        constants.multiply(LOW, lowest, "u16")
        code.add("ee.srcmb.s16.qacc", UNUSED, "sixteen" if self.low_bits == 16 else "fifteen")
        constants.multiply(LOW, kind="u16")
        constants.release(lowest)
        constants.multiply(HIGH, lowest if self.low_bits == 16 else None)
        if "rounding" in self.rows:
            constants.multiply(SIGN)
        if "negative" in self.rows:  # A little is taken from each negative product, so that ties go away from zero.
            if self.rounds_once:
                code.add("ee.zero.q", UNUSED)
                code.add("ee.vcmp.lt.s16", UNUSED, HIGH, UNUSED)
            else:
                code.add("ee.andq", UNUSED, HIGH, SIGN)
            constants.multiply(UNUSED)
        code.add("ee.srcmb.s16.qacc", UNUSED, "sixteen")
        for _ in range(1 + ("excess" in self.rows)):
            constants.multiply(HIGH)

        code.add("ee.srcmb.s16.qacc", _FOR_TIERS[0], "shift")
        for register, earlier, tier in zip(_FOR_TIERS[1:], self.tiers, self.tiers[1:], strict=False):
            code.set("zero", tier - earlier)
            code.add("ee.srcmb.s16.qacc", register, "zero")
        if len(self.tiers) > 1:
            code.set("zero", 0)
        constants.apply("ee.mov.s16.qacc")
        for register in _FOR_TIERS[: len(self.tiers)]:
            constants.multiply(register)
        code.add("ee.srcmb.s16.qacc", LOW, "zero")
        store_high_bytes(code, constants, self.bounds, distance)


def store_high_bytes(code: Listing, constants: Constants, bounds: tuple[int, int], distance: int) -> None:
    """LOW has 256 times each output, so SRCMB has already clamped that to int8. This takes the `bound_rows`."""
    code.add("ee.vunzip.8", LOW, HIGH)
    for name in bound_rows(bounds):
        constants.apply("ee.vmax.s8" if name == "least" else "ee.vmin.s8", HIGH, HIGH)
    code.access("ee.vst.l.64.ip", HIGH, "y", distance)


def bound_rows(bounds: tuple[int, int]) -> dict[str, int]:
    """Each bound that is narrower than int8's, in both bytes of an int16."""
    named = zip(("least", "most"), bounds, limits("int8"), strict=True)
    return {name: 256 * bound + bound % 256 for name, bound, limit in named if bound != limit}


def scaling_for(operands: Operands, low_bits: int) -> Scaling | None:
    """None if the vector unit cannot give the layer's exact outputs."""
    source, result = operands.source_value, operands.result_value
    if source.element_bytes > 1 or result.element_bytes > 1 or operands.filters.bias.dtype != np.int32:
        return None
    low, high = (as_int8(bound, result) for bound in operands.filters.clamp)
    zeros = as_int8(source.zero_point, source), as_int8(result.zero_point, result)
    return scaling_of(operands.filters, *zeros, (low, high), low_bits)


@lru_cache(maxsize=64)  # A plan asks about each layer many times.
def scaling_of(filters: Filters, source_zero: int, zero: int, bounds: tuple[int, int], low_bits: int) -> Scaling | None:
    weights, is_once = centred_weights(filters), filters.rounds_once
    gains, losses = totals_by_sign(weights)
    bias = filters.bias - source_zero * (gains + losses)
    ends = np.array([bias - 128 * gains + 127 * losses, bias + 127 * gains - 128 * losses])
    multipliers = multipliers_of(filters)
    mantissas, exponents = np.array(multipliers, np.int64).T
    largest = np.abs(ends).max(axis=0)
    if (largest * 2.0 ** np.maximum(exponents, 0)).max() >= 2**31:
        return None

    # Training leaves some filters with a tiny factor, and one output whatever the input. They need no tier.
    def output(multiplier: Multiplier, total: int) -> int:
        return clamp(multiplier.rescale(total, once=is_once) + zero, bounds)

    least, most = (np.array(list(map(output, multipliers, totals))) for totals in ends.tolist())
    varies = least < most
    shifts = sorted(set((-exponents[varies]).tolist())) or [2]
    starts = shifts[:1]
    for shift in shifts:
        starts += [shift] * (shift >= starts[-1] + _TIER_BITS)
    first_shift = starts[0] + 30 - 16 - low_bits  # This leaves one bit below an output, for the second rounding.
    lift = max(-first_shift, 0)
    if lift > _MOST_LIFT or len(starts) > len(_FOR_TIERS) or (largest * varies).max() >= 2 ** (15 + low_bits - lift):
        return None

    rows = {"low": mantissas % 2**low_bits, "high": mantissas >> low_bits}  # LOW and these are unsigned.
    if low_bits < 16:
        rows["signed low"] = mantissas
    # SIGN times this is 2^31, once lifted. TFLite Micro's factors of 1/2 or more round only once, with halves going up.
    unit = (exponents < 0) * -(2 ** (16 - low_bits + lift))
    if lift and not is_once:
        rows["rounding"] = unit // 2
    # Only a mantissa with at least 21 trailing zero bits can tie when it rounds once. With a ReLU no tie matters.
    negative = varies * (mantissas % 2**16 == 0) if is_once else -unit
    if bounds[0] < zero and negative.any():
        rows["negative"] = negative
    signed_high = (mantissas + 2**15) >> 16
    rows["signed high"] = np.minimum(signed_high, 2**15 - 1)
    if signed_high.max() == 2**15:
        rows["excess"] = signed_high - rows["signed high"]
    rows["offset"] = 256 * np.where(varies, zero, least) + 128
    for tier, start in enumerate(starts):
        rest = -exponents - start
        rows[f"tier {tier}"] = varies * (rest >= 0) * (rest < _TIER_BITS) * (128 >> rest.clip(0, _TIER_BITS))
    rows |= {name: np.full(len(weights), bound) for name, bound in bound_rows(bounds).items()}
    weights[~varies] = 0
    tiers = tuple(start - starts[0] for start in starts)
    return Scaling(low_bits, lift, weights, bias * varies, rows, first_shift + lift, tiers, is_once, bounds)

"""Fill a band, and copy inputs to it, a vector at a time. A band is aligned, but its source need not be."""

from dataclasses import dataclass

from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import round_up
from build_rules.compiler.micro_kernels.pie.listing import Listing

_UPPER, _ZERO = 2, 3  # Vector registers. q0 and q1 have the inputs.


def fill_function(zero: int, dtype: str) -> CFunction:
    code = Listing()
    code.add("ee.vld.128.ip", 0, "value", 0)
    with code.loop("count"):
        code.add("ee.vst.128.ip", 0, "to", 16)
    return CFunction.of("pie/fill", {"zero": zero, "dtype": dtype} | code.values(), writes=(0,))


@dataclass(frozen=True)
class Copy:
    """See `VectorKernel.copying_function`. A `stride` of 0 means that there is one run."""

    length: int
    stride: int
    pitch: int
    alignments: tuple[int, int]
    dtype: str  # Of the band.

    @property
    def _done(self) -> int:
        """The elements of a run that the vector unit writes. Those beyond the inputs fill lanes that have no weight."""
        return round_up(self.length, 8) if self.pitch > self.length else self.length // 8 * 8

    def function(self, *, compact: bool) -> CFunction:
        can_store = self.dtype == "int16" or self.alignments[1] == 16
        unit = 16 if can_store and self.alignments[0] != 8 else 8
        sizes = [min(unit, self._done - start) for start in range(0, self._done, unit)]
        code, pairs = Listing(compact=compact), (len(sizes) - 1) // 2
        if self.dtype == "int16":
            code.add("ee.zero.q", _ZERO)
        # Loading two vectors at a time keeps a store from waiting for its load.
        with code.loop("left", None if self.stride else 1):
            with code.loop("count", pairs):
                self._copy(code, [unit, unit], is_last=False)
            self._copy(code, sizes[2 * pairs :], is_last=True)
        values = {"length": self.length, "stride": self.stride, "pitch": self.pitch, "dtype": self.dtype}
        return CFunction.of("pie/copy", values | {"done": self._done} | code.values(), writes=(1,))

    def _copy(self, code: Listing, sizes: list[int], *, is_last: bool) -> None:
        ends = [is_last and q + 1 == len(sizes) for q in range(len(sizes))]
        for q, (size, is_end) in enumerate(zip(sizes, ends, strict=True)):
            distance = size + (self.stride - self._done if is_end and self.stride else 0)
            if self.alignments[0] >= 8:
                code.access(f"ee.vld.{_suffix(size)}", q, "from", distance)
                continue
            if size == 16 and not is_end:
                code.add("ee.ld.128.usar.ip", q, "from", 16)
                code.add("ee.ld.128.usar.ip", _UPPER, "from", 0)
            else:  # The upper part is loaded by the address of its last input, so that it lies within the tensor.
                last = size - 1 - is_end * max(self._done - self.length, 0)
                code.advance("from", last)
                code.access("ee.ld.128.usar.ip", _UPPER, "from", -last)
                code.access("ee.ld.128.usar.ip", q, "from", distance)
            code.add("ee.src.q", q, q, _UPPER)
        for q, (size, is_end) in enumerate(zip(sizes, ends, strict=True)):
            gap = self.pitch - self._done if is_end and self.stride else 0
            if self.dtype == "int8":
                code.access(f"ee.vst.{_suffix(size)}", q, "to", size + gap)
                continue
            code.add("ee.vcmp.lt.s8", _UPPER, q, _ZERO)
            code.add("ee.vzip.8", q, _UPPER)
            if size == 16:
                code.add("ee.vst.128.ip", q, "to", 16)
            code.access("ee.vst.128.ip", _UPPER if size == 16 else q, "to", 16 + 2 * gap)


def _suffix(size: int) -> str:
    return "128.ip" if size == 16 else "l.64.ip"

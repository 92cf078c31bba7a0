"""What the micro-kernels that use the DSP extension share."""

from collections.abc import Mapping
from typing import Any

from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.tiling import round_up


def depth_in_words(micro: MicroKernel) -> int:
    """A pixel of int16 gets a further channel, with zero weights, if a run would otherwise start in half a word."""
    across, depth = micro.across, micro.geometry.depth
    is_aligned = across.step % 2 == 0 and (across.dilation == 1 or across.dilation % 2 == 0)
    return depth if is_aligned else round_up(depth, 2)


class Dsp(MicroKernel):
    """The band holds int16, so that one word is an operand of SMLAD."""

    @property
    def staged_type(self) -> str:
        return "int16"

    def finishing_function(self, values: Mapping[str, Any]) -> CFunction:
        return CFunction.of("cortex_m/finish", {**values, "unroll": 1 if self.tiling.compact else 4}, writes=(2,))

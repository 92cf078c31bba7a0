"""What the micro-kernels that use the DSP extension share."""

from collections.abc import Mapping
from typing import Any

from build_rules.compiler.kernels.banded.micro_kernel import MicroKernel
from build_rules.compiler.kernels.kernel import CFunction


class Dsp(MicroKernel):
    """The band holds int16, so that one word is an operand of SMLAD."""

    @property
    def staged_type(self) -> str:
        return "int16"

    def finishing_function(self, values: Mapping[str, Any]) -> CFunction:
        return CFunction.of("cortex_m/finish", {**values, "unroll": 1 if self.tiling.compact else 4}, writes=(2,))

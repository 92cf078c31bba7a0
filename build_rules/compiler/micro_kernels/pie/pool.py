"""Pooling of int8 images, and sums and means along adjacent axes, eight or sixteen channels at a time."""

import math
from collections.abc import Callable

from build_rules.compiler.graph import Layer
from build_rules.compiler.kernels.banded.vector import alignment_of
from build_rules.compiler.kernels.kernel import CFunction
from build_rules.compiler.kernels.vector_layers import Pooling
from build_rules.compiler.micro_kernels.pie.listing import Listing
from build_rules.compiler.micro_kernels.pie.scaling import LANES


def window_function(layer: Layer, pooling: Pooling) -> CFunction | None:
    """The maxima or the sums of one window."""
    code, (window, _, _, channels, bounds), together = Listing(), pooling, pooling.together
    width = math.gcd(channels, *map(alignment_of, (*layer.inputs, *layer.outputs)))  # The channels of one load.
    if width < LANES:
        return None
    suffix = "128.ip" if bounds and width == 16 else "l.64.ip"

    def each_input(step: int, body: Callable[[], None]) -> None:
        """Load each of the window's pixels into q2, for the next `step` channels."""
        code.set("p", "x")
        code.advance("x", step)
        with code.loop("left", window.size[0] if pooling.is_whole(0) else "rows"):
            with code.loop("count", window.size[1] if pooling.is_whole(1) else "columns"):
                code.access(f"ee.vld.{suffix}", 2, "p", channels)
                body()
            code.add("add.n", "p", "p", "skip")

    def add_widened() -> None:
        for bits in (8, 16):
            code.add(f"ee.vcmp.lt.s{bits}", 3, 2, 7)
            code.add(f"ee.vzip.{bits}", 2, 3)
        code.add("ee.vadds.s32", 0, 0, 2)
        code.add("ee.vadds.s32", 1, 1, 3)

    if bounds:
        code.add("ee.vld.128.ip", 6, "p", 16)
        code.add("ee.vld.128.ip", 7, "p", 0)
        with code.loop("groups", together // width):
            code.add("ee.andq", 0, 6, 6)
            each_input(width, lambda: code.add("ee.vmax.s8", 0, 0, 2))
            code.add("ee.vmin.s8", 0, 0, 7)
            code.add(f"ee.vst.{suffix}", 0, "y", width)
    else:
        code.add("ee.zero.q", 7)
        with code.loop("groups", together // LANES):
            code.add("ee.zero.q", 0)
            code.add("ee.zero.q", 1)
            each_input(LANES, add_widened)
            code.add("ee.vst.128.ip", 0, "y", 16)
            code.add("ee.vst.128.ip", 1, "y", 16)
    return CFunction.of("pie/pool", pooling.values | code.values(), writes=(1,))

"""Describe the order in which a kernel reads a flat tensor, in as few loops as possible."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from build_rules.compiler.graph import Shape
from build_rules.compiler.kernels.kernel import Expr


class Run(NamedTuple):
    """`extent` elements, `stride` apart."""

    extent: int
    stride: int


def runs_of(shape: Shape) -> list[Run]:
    """The axes of a row-major tensor."""
    return [Run(extent, math.prod(shape[axis + 1 :])) for axis, extent in enumerate(shape)]


def merged(runs: Iterable[Run]) -> list[Run]:
    """Join each pair of neighbouring runs that one loop can cover. At least one run is returned."""
    joined: list[Run] = []
    for run in runs:
        if run.extent == 1:
            continue
        if joined and joined[-1].stride == run.extent * run.stride:
            joined[-1] = Run(joined[-1].extent * run.extent, run.stride)
        else:
            joined.append(run)
    return joined or [Run(1, 1)]


def extents(runs: Iterable[Run]) -> Shape:
    return tuple(run.extent for run in runs)


def offset(runs: Sequence[Run], counters: Sequence[Expr]) -> Expr:
    return sum(counter * run.stride for run, counter in zip(runs, counters, strict=True))


def kept_and_reduced(shape: Shape, axes: Sequence[int]) -> tuple[list[Run], list[Run]]:
    """The loops of a reduction along these axes: those over its outputs, and those over each output's inputs."""
    runs = list(enumerate(runs_of(shape)))
    return merged(run for at, run in runs if at not in axes), merged(run for at, run in runs if at in axes)

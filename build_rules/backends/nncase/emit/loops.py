"""Describes a layer on the CPU as loop nests, each around one statement of templates/statements.c.j2."""

from collections.abc import Mapping
from dataclasses import dataclass

from build_rules.backends.nncase.emit.memory import View
from build_rules.model.c_interface.model_files import float_literal
from build_rules.model.convert.kmodel.container import Shape, require

_COUNTERS = "ijklmnop"


@dataclass(frozen=True)
class Loop:
    statement: str
    extents: Mapping[str, int]  # The iterations of each loop, by counter, outermost first.
    operands: Mapping[str, View]
    words: Mapping[str, str]  # The C text for each placeholder of the statement: an element or a constant.


@dataclass(frozen=True)
class CpuLayer:
    operator: str
    source: View
    result: View
    loops: tuple[Loop, ...]
    window: Mapping[str, Mapping[str, int]] | None = None  # The `sliding` of templates/kernels/window.c.

    @property
    def operands(self) -> dict[str, View]:
        return {name: view for loop in self.loops for name, view in loop.operands.items()}


def loop(statement: str, shape: Shape, **arguments: View | int | float | str) -> Loop:
    """Loop over `shape` in row-major order, which fixes how sums are rounded. Each view is broadcast to `shape`."""
    views = {name: each.broadcast_to(shape) for name, each in arguments.items() if isinstance(each, View)}
    require(views["y"].block.space == "ARENA", "a layer writes to a constant")
    axes = _merged(shape, list(views.values()))
    words = {name: float_literal(each) if isinstance(each, float) else str(each) for name, each in arguments.items()}
    for name, view in views.items():
        steps = {counter: view.strides[axis] for counter, (_, axis) in zip(_COUNTERS, axes, strict=False)}
        words[name] = f"{name}[{_index(view.start, steps)}]"
    return Loop(statement, dict(zip(_COUNTERS, (extent for extent, _ in axes), strict=False)), views, words)


def _merged(shape: Shape, views: list[View]) -> list[tuple[int, int]]:
    """Return each loop's extent, and the axis whose strides it uses. Axes that are contiguous in every view merge."""
    loops: list[tuple[int, int]] = []
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        if loops and all(view.strides[loops[-1][1]] == extent * view.strides[axis] for view in views):
            extent *= loops.pop()[0]
        loops.append((extent, axis))
    return loops


def _index(start: int, steps: Mapping[str, int]) -> str:
    terms = [str(start)] if start else []
    terms += [counter if step == 1 else f"{step} * {counter}" for counter, step in steps.items() if step]
    return " + ".join(terms).replace("+ -", "- ") or "0"

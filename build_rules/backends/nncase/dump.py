"""Reads the schedule that nncase writes when `dump_ir` is set."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from build_rules.base.text import read_output
from build_rules.model.convert.kmodel.container import CPU_MODULE, KPU_MODULE, Shape

# [Conv2D] name
_LISTED = re.compile(r"^\[(\w+)\0?\] (.*)$", re.MULTILINE)
# %5 = Conv2D(%1, %2, %3) : (<f32 [1,3,32,32] 12288 bytes of [1,3,32,32]>, ...) -> (<f32 [1,16,32,32] ...>)
_SCHEDULED = re.compile(r"^ +%(\d+).* = (\w+)\0?\(.*\) : \((.*)\) -> \((.*)\)$", re.MULTILINE)
_SHAPE = re.compile(r"<\w+ \[([\d,]*)\]")
# %5(name)	 : <f32 [1,16,32,32] ...
_BUFFER = re.compile(r"^%(\d+)\((.*)\)\t : <", re.MULTILINE)


@dataclass(frozen=True)
class Operation:
    kind: str
    name: str
    on_kpu: bool
    inputs: tuple[Shape, ...] = ()
    output: Shape = ()


def operations(dump: Path) -> Iterator[Operation]:
    """Yield every operation of the kmodel, in execution order."""
    for each in _function(dump, CPU_MODULE, "main"):
        if each.kind == "Call":
            yield from (inner for inner in _function(dump, KPU_MODULE, each.name) if inner.kind == "KPUConv2D")
        else:
            yield each


def kpu_candidates(dump: Path) -> Iterator[Operation]:
    """Yield the convolutions chosen for the KPU. nncase dumps them even if it then runs out of the KPU's RAM."""
    schedule = read_output(dump / "after_calibration" / "main.sched")
    names = dict(_BUFFER.findall(schedule))
    for buffer, kind, inputs, outputs in _SCHEDULED.findall(schedule):
        if kind == "FakeKPUConv2D":
            yield Operation(kind, names[buffer], True, _shapes(inputs), _shapes(outputs)[0])


def _function(dump: Path, module: str, name: str) -> Iterator[Operation]:
    """Yield one function's operations. The schedule has their shapes, but also slices and joins with no code."""
    listed = _LISTED.findall(read_output(dump / module / name / "runtime_ops.txt"))
    scheduled = defaultdict(list)
    for _, kind, inputs, outputs in _SCHEDULED.findall(read_output(dump / "codegen" / f"{name}.sched")):
        scheduled[kind].append((_shapes(inputs), _shapes(outputs)[0]))
    kinds = [kind for kind, _ in listed]
    shapes = {kind: iter(found) for kind, found in scheduled.items() if len(found) == kinds.count(kind)}
    for kind, layer in listed:
        inputs, output = next(shapes[kind]) if kind in shapes else ((), ())
        yield Operation(kind, layer, module == KPU_MODULE, inputs, output)


def _shapes(text: str) -> tuple[Shape, ...]:
    return tuple(tuple(int(size) for size in sizes.split(",") if size) for sizes in _SHAPE.findall(text)) or ((),)

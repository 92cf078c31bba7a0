"""Build the kernels of a chain that the plan has chosen, and give its line buffers their offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from build_rules.compiler.graph import Value
from build_rules.compiler.kernels.conv import every_banded, scratch_bytes
from build_rules.compiler.kernels.rows.chain import Part, Pipeline, Pointer, sliding
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.lifetimes import Lifetime, align
from build_rules.compiler.passes.chains import chain_of
from build_rules.compiler.plan.alone import Alone
from build_rules.compiler.plan.arena import plan_arena
from build_rules.compiler.plan.built import Built
from build_rules.compiler.plan.ways import KernelCall, Turns, Work


@dataclass(frozen=True)
class Choice:
    """A schedule for the parts of one layer. The cycles are those of a part, without its reads of flash."""

    tiling: Tiling | None
    cycles: float
    scratch: int


@dataclass(frozen=True)
class ChainShape:
    """The RAM of a chain, without its kernels' scratch space."""

    band: int  # How many rows its shortest layer makes in a turn.
    overlay: tuple[Value, ...]  # An input, and the output that overwrites it. It may be empty.
    gap: int  # How far that input must first slide up.
    lasting: int  # The bytes that are in use throughout.
    passing: tuple[int, ...]  # For each layer, the bytes of the line buffers that are in use only around its part.


def chain_work(alone: Alone, pipeline: Pipeline, shape: ChainShape, choices: Sequence[Choice]) -> Work:
    """Line buffers that are empty between turns share one block with the kernels' scratch space."""
    runs, buffers = pipeline.runs(shape.band), list(pipeline.buffers(shape.band))
    parts = {part.layer: part for run in runs for part in run.parts}
    built = {layer: _built(alone, part, choices) for layer, part in parts.items()}
    scratch = [
        max(sum(map(align, built[layer].scratch)) for layer, part in parts.items() if part.member == at)
        for at in range(len(choices))
    ]
    passing = {value: Lifetime(size, users[0], users[-1]) for value, size, users in buffers if users}
    plan = plan_arena([*(Lifetime(size, at, at) for at, size in enumerate(scratch)), *passing.values()])
    block = _bytes(plan.size)
    homes = {value: Pointer(block, at) for value, at in zip(passing, plan.offsets[len(scratch) :], strict=True)}
    homes |= {value: Pointer(_bytes(size)) for value, size, users in buffers if not users}

    overlay, turns = shape.overlay, []
    if shape.gap:
        source, result = overlay
        homes[source] = Pointer(_bytes(shape.gap + source.bytes), shape.gap)
        move, overlay = sliding(Pointer(source), homes[source], source.bytes), (source, homes[source].value, result)
        turns.append(Turns(1, (KernelCall(_built(alone, move, ()), move.pointers),)))

    def call(part: Part) -> KernelCall:
        starts = [homes.get(pointer.value, Pointer(pointer.value)) for pointer in part.pointers]
        pointers = [
            replace(x, value=y.value, offset=y.offset + x.offset) for x, y in zip(part.pointers, starts, strict=True)
        ]
        offset = plan.offsets[part.member or 0]
        for size in built[part.layer].scratch:
            pointers.append(Pointer(block, offset))
            offset += align(size)
        return KernelCall(built[part.layer], tuple(pointers))

    turns += [Turns(run.turns, tuple(map(call, run.parts))) for run in runs]
    workspace = dict.fromkeys([block, *(home.value for home in homes.values())])
    return Work(chain_of(pipeline), tuple(turns), tuple(workspace), overlay)


def _bytes(size: int) -> Value:
    return Value("", "uint8", (size,))


def _built(alone: Alone, part: Part, choices: Sequence[Choice]) -> Built:
    """A part at either end may be shorter than the others. It keeps their tile, and so shares their weights."""
    if part.member is None:
        return alone.builder.build(part.layer, None, may_overwrite=True)
    choice = choices[part.member]
    tiling = choice.tiling
    if tiling and tiling.band:
        micros = [option.micro for option in every_banded(part.layer, alone.builder.isa, alone.prefer, tiling)]
        tiling = min(micros, key=lambda micro: max(scratch_bytes(part.layer, micro), choice.scratch)).tiling
    return alone.builder.build(part.layer, tiling)

"""Describe a program's interface, layers and buffers, for the model's generated JSON file."""

from build_rules.base.outline import BufferOutline, LayerOutline, OutlinedCode
from build_rules.base.signature import Tensor
from build_rules.compiler.graph import Graph, Layer, Value
from build_rules.compiler.lifetimes import iterations
from build_rules.compiler.macs import multiply_accumulates
from build_rules.compiler.plan.program import Call, Program
from build_rules.compiler.plan.schedules import key_of


def describe(name: str, graph: Graph, program: Program) -> OutlinedCode:
    return OutlinedCode(
        name=name,
        inputs=tuple(map(as_tensor, graph.inputs)),
        outputs=tuple(map(as_tensor, graph.outputs)),
        arena_bytes=program.arena.size,
        weight_bytes=len(program.weights),
        layers=tuple(map(_layer, program.calls)),
        buffers=_buffers(program),
        second_arena_bytes=program.second_arena_bytes,
    )


def as_tensor(value: Value) -> Tensor:
    return Tensor(value.name, value.dtype, value.shape, value.scale, value.zero_point)


def outline_layer(layer: Layer, function: str, weight_bytes: int, key: str, turns: int = 1) -> LayerOutline:
    return LayerOutline(
        name=layer.name,
        kind=function.rpartition("_")[0],
        function=function,
        inputs=tuple(map(str, layer.inputs)),
        outputs=tuple(map(str, layer.outputs)),
        macs=multiply_accumulates(layer),
        weight_bytes=weight_bytes,
        turns=turns,
        key=key,
        removed_channels=tuple(value.removed for value in layer.outputs),
        removed_macs=multiply_accumulates(layer, of_model=True) - multiply_accumulates(layer),
    )


def _layer(call: Call) -> LayerOutline:
    return outline_layer(call.layer, call.routine.name, call.weight_bytes, key_of(call.layer), iterations(call.around))


def _buffers(program: Program) -> tuple[BufferOutline, ...]:
    last = max(len(program.calls) - 1, 0)
    planned = (
        BufferOutline(
            life.name or "scratch",
            "scratch" if life.name is None else "tensor",
            offset,
            life.size,
            min(life.first, last),
            min(life.last, last),
        )
        for life, offset in zip(program.lifetimes, program.arena.offsets, strict=True)
    )
    start = program.arena.size - program.state_bytes
    kept = (
        BufferOutline(reset.value.name, "state", start + reset.address.offset, reset.value.bytes, 0, last)
        for reset in program.resets
    )
    return (*planned, *kept)

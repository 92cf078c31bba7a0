"""Join a real FFT of dft.py with the nodes that cut its frames, and with those that take its magnitudes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import helper

from build_rules.compiler.frontends.frames import Frames, Step, recognise
from build_rules.compiler.frontends.onnx.dft import REAL_FFT
from build_rules.compiler.frontends.onnx.model import Model, Node, Tensor
from build_rules.compiler.frontends.onnx.results import evaluate
from build_rules.compiler.graph import SpectrumPart

_MOVES = ("Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# How exporters get a size from the real and the imaginary part. The longest comes first.
_SIZES = {
    ("ReduceL2", "square"): "power",
    ("square", "ReduceSum"): "power",
    ("ReduceSumSquare",): "power",
    ("ReduceL2",): "magnitude",
}


def frames_of(fft: Node, model: Model, waiting: Mapping[Tensor, Node]) -> tuple[Frames, Tensor, list[Node]]:
    """Return an FFT's frames, the tensor that has their samples, and the waiting nodes that they replace."""
    nodes, steps, tensor = list[Node](), list[Step](), fft.source
    while (node := waiting.get(tensor)) and model.only_reader(tensor) and (step := _step(node)):
        nodes, steps, tensor = [node, *nodes], [step, *steps], node.variables[0]
    frames, count = recognise(steps, fft.source.shape, fft.source.shape[-1])
    taken = nodes[len(nodes) - count :]
    return frames, (*taken, fft)[0].variables[0], taken


def _step(node: Node) -> Step | None:
    if len(node.variables) != 1 or (source := node.variables[0]).dtype != "float32":
        return None
    if node.operator == "Mul":
        return Step(source.shape, factors=next(x.data for x in node.inputs if x and x.data is not None))
    pads_with_a_value = node.operator == "Pad" and np.any(node.setting("value", 2, 0))
    if node.operator not in _MOVES or node.source is not source or pads_with_a_value:
        return None
    return Step(source.shape, lambda x: evaluate(node, list(node.proto.output), x)[0])


def parts_of(fft: Node) -> tuple[SpectrumPart, ...]:
    return tuple(fft.attributes.get("parts", ("real", "imaginary")))


def with_magnitudes(model: Model) -> Model:
    """Make an FFT give the magnitudes or their squares if only those are read, which halves its result.

    PyTorch's `stft` transposes the other axes first, so that Transpose stays.
    """
    changed: dict[Node, list[Node]] = {}
    for fft in (node for node in model.nodes if node.operator == REAL_FFT):
        last, turn = fft.result.rank - 1, model.only_reader(fft.result)
        turn = turn if turn and turn.operator == "Transpose" and turn.attributes.get("perm", [0])[-1] == last else None
        first = model.only_reader((turn or fft).result)
        readers = [node for node in (first, first and model.only_reader(first.result)) if node]
        kinds = [_kind(node, last) for node in readers]
        count, part = next(((len(x), part) for x, part in _SIZES.items() if tuple(kinds[: len(x)]) == x), (0, ""))
        if not count:
            continue
        changed |= {node: [] for node in readers[:count]}
        result = readers[count - 1].result
        if turn:
            order, source = turn.attributes["perm"][: result.rank], (*fft.result.shape[:-1], 1)[: result.rank]
            proto = helper.make_node("Transpose", ["x"], ["y"], perm=order)
            turned, result = result, Tensor("", result.dtype, source)
            changed[turn] = [
                replace(turn, inputs=(result,), outputs=(turned,), attributes={"perm": order}, proto=proto)
            ]
        changed[fft] = [replace(fft, outputs=(result,), attributes={"parts": (part,)})]
    return replace(model, nodes=tuple(new for node in model.nodes for new in changed.get(node, [node])))


def _kind(node: Node, last_axis: int) -> str:
    """A name in _SIZES, for a square or for a reduction of the last axis alone."""
    if len(node.variables) > 1 or node.source.data is not None:
        return ""
    if node.operator == "Pow":
        return "square" if node.result.shape == node.source.shape and np.all(node.operand(1).data == 2) else ""
    is_reduction = node.operator.startswith("Reduce")
    return (
        node.operator if is_reduction and np.ravel(node.setting("axes", 1, ())).tolist() in ([-1], [last_axis]) else ""
    )

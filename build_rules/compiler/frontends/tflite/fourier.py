"""RFFT2D, and the operators that read its result. model/convert/tflite_complex.py has moved those right after it."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from build_rules.compiler.frontends.frames import Step, recognise
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import MOST_ELEMENTS, Model, Node, Tensor
from build_rules.compiler.frontends.tflite.folding import FOLDED, READ_ONLY_THE_SHAPE
from build_rules.compiler.frontends.tflite.operands import Resized, operand, result, setting
from build_rules.compiler.graph import Array, Layer, Reshape, Slice, SpectrumPart, Value

PARTS: dict[str, SpectrumPart] = {"REAL": "real", "IMAG": "imaginary", "COMPLEX_ABS": "magnitude"}
_MOVES = ("EXPAND_DIMS", "GATHER", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE")

Waiting = list[tuple[Node, Node]]  # Float nodes that are not translated yet: as listed, and resolved.


class Spectra:
    """The FFTs of one subgraph."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._made: dict[Tensor, tuple[Value, tuple[SpectrumPart, ...]]] = {}
        self._readers: dict[Tensor | None, list[str]] = defaultdict(list)
        for node in (node for node in model.nodes if node.operator not in READ_ONLY_THE_SHAPE):
            for tensor in node.inputs:
                self._readers[tensor].append(node.operator)

    def transform(self, node: Node, waiting: Waiting) -> list[Layer]:
        """Compute the parts that later nodes read. The nodes that cut the frames are removed from `waiting`."""
        source, (height, length) = operand(node, 0, ["float32"]), setting(node, 1, "a length", count=2)
        if height != 1 or source.shape[-2:-1] != (1,):
            raise Unsupported("along two axes")
        if not 0 < length * source.value.elements // source.shape[-1] <= MOST_ELEMENTS:
            raise Malformed(f"has the length {length}")
        output, shape = result(node, ["complex64"]), (*source.shape[:-1], length // 2 + 1)
        if output.shape != shape:
            raise Resized(output, shape)
        readers = self._readers[self._model.nodes[node.index].outputs[0]]
        parts = tuple(part for operator, part in PARTS.items() if operator in readers) or ("real",)
        spectra = Value(output.name, "float32", (output.value.elements // shape[-1], shape[-1], len(parts)))
        self._made[output] = spectra, parts

        chain = self._chain_before(source, waiting)
        frames, count = recognise([step for _, _, step in chain], source.shape, length)
        taken = chain[len(chain) - count :]
        layers = frames.layers(node.name, (taken[0][1] if taken else source).value, parts, spectra)
        waiting[:] = [pair for pair in waiting if not any(pair[0] is listed for listed, _, _ in taken)]
        return layers

    def part(self, node: Node) -> list[Layer]:
        source = operand(node, 0, ["complex64"])
        output = result(node, ["float32"], source.shape)
        if source not in self._made:
            return []  # The node that gives the complex numbers has been refused.
        spectra, parts = self._made[source]
        if len(parts) == 1:
            return [Layer(node.name, Reshape(), (spectra,), (output.value,))]
        one = replace(spectra, shape=(*spectra.shape[:2], 1))
        pick = Slice((0, 0, parts.index(PARTS[node.operator])), (1, 1, 1), one.shape)
        return [Layer(node.name, pick, (spectra,), (one,)), Layer(node.name, Reshape(), (one,), (output.value,))]

    def _chain_before(self, tensor: Tensor, waiting: Waiting) -> list[tuple[Node, Tensor, Step]]:
        """The steps that lead to a tensor and to nothing else, each after its node and its input."""
        chain: list[tuple[Node, Tensor, Step]] = []
        for listed, node in reversed(waiting):
            if node.outputs == (tensor,):
                varying = [x for x in node.inputs if x and x.data is None]
                is_private = len(self._readers[listed.outputs[0]]) == 1 and listed.outputs[0] not in self._model.outputs
                if not (is_private and len(varying) == 1 and (step := _step(node, varying[0]))):
                    break
                chain.insert(0, (listed, tensor := varying[0], step))
        return chain


def _step(node: Node, source: Tensor) -> Step | None:
    constants = [x.data for x in node.inputs if x and x.data is not None]
    if source.dtype != "float32" or node.options.get("FusedActivationFunction") or node.options.get("BatchDims"):
        return None
    if node.operator == "MUL" and len(constants) == 1:
        return Step(source.shape, factors=constants[0])
    if node.inputs[0] is not source:
        return None
    if node.operator in _MOVES:
        return Step(source.shape, lambda x: FOLDED[node.operator](node, x, *constants))
    if node.operator in ("PAD", "PADV2", "MIRROR_PAD") and constants and not any(x.any() for x in constants[1:]):
        return Step(source.shape, partial(_padded, node, constants[0]))
    return None


def _padded(node: Node, amounts: Array, x: Array) -> Array:
    if tuple(x.shape + amounts.sum(axis=1)) != node.outputs[0].shape:
        raise ValueError
    if node.operator != "MIRROR_PAD":
        return np.pad(x, amounts)
    return np.pad(x, amounts, "symmetric") if node.options.get("Mode") else np.pad(x, amounts, "reflect")

"""Translate a quantised TFLite model to a graph of integer operators. This module needs no TVM.

TVM's own importer would compute these models in float. Whatever TFLite Micro would not compute, or would compute from
numbers that overflow, is refused here.
"""

from dataclasses import replace

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.refusals import Malformed, Refusals, Unsupported, damaged
from build_rules.compiler.frontends.tflite.file import Model, Node, Tensor
from build_rules.compiler.frontends.tflite.folding import evaluate
from build_rules.compiler.frontends.tflite.operands import BYTES, Resized, check_storage
from build_rules.compiler.frontends.tflite.operators import OPERATORS
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import Graph, Layer


def is_quantized(model: Model) -> bool:
    return any(
        tensor.scales and not tensor.dtype.startswith("float") and tensor.data is None
        for tensor in (*model.inputs, *(tensor for node in model.nodes for tensor in node.outputs))
    )


def int8_graph(model: Model) -> Graph:
    translator, refusals = _Translator(model), Refusals()
    layers: list[Layer] = []
    for node in model.nodes:
        try:
            layers += translator.layers(node)
        except Unsupported as reason:
            refusals.add(node.operator, node.label, str(reason))
        except Malformed as fault:
            # After a refused node, shapes may be placeholders, which need not agree.
            if not refusals:
                raise damaged("TFLite", f"{node.name} {fault}") from None
    refusals.raise_any(
        fix="keep to the operators in doit-edge's docs/operators.md, all in int8, or use the float model"
    )
    if any(tensor.storage for tensor in (*model.inputs, *model.outputs)):
        raise EdgeError("an input or output is state or compressed data", fix="export the model with plain ones")
    inputs, outputs = (tuple(translator.resolve(t).value for t in tensors) for tensors in (model.inputs, model.outputs))
    return Graph(inputs, outputs, tuple(layers), tuple(translator.variables))


class _Translator:
    """Translates the nodes in order. On the way it finds which tensors are constant, and each open dimension."""

    def __init__(self, model: Model) -> None:
        self.variables = Variables(model.setup)
        self._resolved: dict[Tensor, Tensor] = {}

    def resolve(self, tensor: Tensor) -> Tensor:
        return self._resolved.get(tensor, tensor)

    def layers(self, listed: Node) -> list[Layer]:
        inputs = tuple(tensor and self.resolve(tensor) for tensor in listed.inputs)
        node = replace(listed, inputs=inputs, outputs=tuple(map(self.resolve, listed.outputs)))
        if (data := evaluate(node)) is not None:
            self._resolved[listed.outputs[0]] = replace(node.outputs[0], shape=data.shape, data=data)
            return []
        if (support := OPERATORS.get(node.operator)) is None:
            raise Unsupported
        if not support.uint8 and any(tensor.dtype == "uint8" for tensor in node.tensors):
            raise Unsupported("with uint8 input")
        check_storage(node, support.state_inputs)
        try:
            return support.translate(self.variables, node)
        except Resized as found:
            self._resolved[found.output] = replace(found.output, shape=found.shape, is_free=False)
            return self.layers(listed)


def refuse_dynamic_range(model: Model) -> None:
    """Refuse a model that quantises its activations in each run. TFLite Micro refuses it too."""
    refusals = Refusals()
    for node in model.nodes:
        inputs = filter(None, node.inputs)
        has_quantized_weights = any(t.dtype in BYTES and t.scales and t.data is not None for t in inputs)
        gives_floats = all(tensor.dtype == "float32" for tensor in node.outputs)
        if has_quantized_weights and gives_floats and node.operator != "DEQUANTIZE":
            refusals.add(node.operator, node.label)
    refusals.raise_any(
        what="this model has dynamic-range quantisation: 8-bit weights with float activations",
        fix='make the Keras model or SavedModel the source, with precision = "int8" and calibration under [data]; '
        "or convert it again yourself, with a representative_dataset for int8 or no optimizations for float32",
    )

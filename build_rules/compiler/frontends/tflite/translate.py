"""Translate a TFLite model to a graph, node by node.

A node with a quantised tensor becomes integer layers, by the table in operators.py. Whatever TFLite Micro would compute
from numbers that overflow is refused there. Each run of other nodes goes to plain.py, and only that needs TVM.
"""

from collections.abc import Sequence
from dataclasses import replace

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.refusals import Malformed, Refusals, Unsupported, damaged
from build_rules.compiler.frontends.tflite import signal, subgraphs
from build_rules.compiler.frontends.tflite.file import Model, Node, Tensor
from build_rules.compiler.frontends.tflite.filters import with_byte_weights, with_signed_weights
from build_rules.compiler.frontends.tflite.folding import READ_ONLY_THE_SHAPE, evaluate, real_values, split_shape
from build_rules.compiler.frontends.tflite.fourier import PARTS, Spectra
from build_rules.compiler.frontends.tflite.operands import Resized, check_storage
from build_rules.compiler.frontends.tflite.operators import OPERATORS
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import Graph, Layer, Shape

_FIX = (
    "keep to the operators and types in doit-edge's docs/operators.md; export the model without the others, "
    "and do their work in your own code before or after the model's"
)
_FLEX_FIX = (
    "make the Keras model or the SavedModel the source; or convert it again with a batch size of 1, "
    "and without SELECT_TF_OPS"
)


def tflite_graph(model: Model) -> Graph:
    variables, refusals = Variables(model.setup), Refusals()
    layers, outputs = _Translator(model, model.inputs, variables, refusals).run()
    refusals.raise_any(_FLEX_FIX if any('"Flex' in operator for operator in refusals) else _FIX)
    if any(tensor.storage for tensor in (*model.inputs, *model.outputs)):
        raise EdgeError("an input or output is state, or is not numbers", fix="export the model with plain ones")
    return Graph(tuple(x.value for x in model.inputs), tuple(y.value for y in outputs), layers, tuple(variables))


class _Translator:
    """Translates one subgraph. On the way it finds which tensors are constant, and each open dimension."""

    def __init__(self, model: Model, inputs: Sequence[Tensor], variables: Variables, refusals: Refusals) -> None:
        """`inputs` stand in for those of the subgraph."""
        if len(inputs) != len(model.inputs):
            raise Malformed(f"gives {len(inputs)} inputs to a graph that takes {len(model.inputs)}")
        self._model, self._variables, self._refusals = model, variables, refusals
        self._resolved = dict(zip(model.inputs, inputs, strict=True))
        self._stored: dict[Tensor | None, Tensor | None] = {}  # The source of each dequantised constant.
        self._layers: list[Layer] = []
        self._plain: list[tuple[Node, Node]] = []  # The nodes that wait for plain.py: as listed, and resolved.
        self._spectra = Spectra(model)
        readers = (node for node in model.nodes if node.operator not in READ_ONLY_THE_SHAPE)
        self._last_reader = {tensor: node for node in readers for tensor in node.inputs}

    def run(self) -> tuple[tuple[Layer, ...], list[Tensor]]:
        """Return the layers and the outputs."""
        for node in self._model.nodes:
            try:
                self._translate(node)
            except Unsupported as reason:
                self._refusals.add(node.operator, node.label, str(reason))
            except Malformed as fault:
                # After a refused node, shapes may be placeholders, which need not agree.
                if not self._refusals:
                    raise damaged("TFLite", f"{node.name} {fault}") from None
        self._import_plain_nodes()
        return tuple(self._layers), list(map(self._resolve, self._model.outputs))

    def _resolve(self, tensor: Tensor) -> Tensor:
        return self._resolved.get(tensor, tensor)

    def _resolved_node(self, listed: Node) -> Node:
        inputs = tuple(tensor and self._resolve(tensor) for tensor in listed.inputs)
        return with_signed_weights(replace(listed, inputs=inputs, outputs=tuple(map(self._resolve, listed.outputs))))

    def _resize(self, listed: Tensor, shape: Shape) -> None:
        self._resolved[listed] = replace(listed, shape=shape, is_free=False, storage="")

    def _translate(self, listed: Node) -> None:
        node = self._resolved_node(listed)
        if (data := evaluate(node)) is not None:
            self._resolved[listed.outputs[0]] = replace(node.outputs[0], shape=data.shape, data=data, is_free=False)
            if node.operator == "DEQUANTIZE":
                self._stored[self._resolved[listed.outputs[0]]] = node.inputs[0]
            return
        if parts := split_shape(node):
            for output, part in zip(listed.outputs, parts, strict=True):
                self._resolved[output] = replace(output, shape=part.shape, data=part, is_free=False)
            return
        try:
            layers = self._own_layers(node)
        except Resized as found:
            self._resize(found.output, found.shape)
            self._translate(listed)
            return
        if layers is None:
            self._add_plain(listed)
        elif layers:
            self._import_plain_nodes()
            self._layers += layers

    def _own_layers(self, node: Node) -> list[Layer] | None:
        """Return None for a node that is left to plain.py."""
        if node.bodies:
            return subgraphs.TRANSLATIONS[node.operator](node, self._translate_body)
        if node.operator in signal.TRANSLATIONS:
            check_storage(node)
            return signal.TRANSLATIONS[node.operator](self._variables, node)
        if node.operator == "RFFT2D":
            return self._spectra.transform(node, self._plain)
        if node.operator in PARTS:
            return self._spectra.part(node)
        if layers := with_byte_weights(self._with_stored_weights(node)):
            return layers
        support, quantised = OPERATORS.get(node.operator), [x for x in node.tensors if x.is_quantised]
        if not (support and support.always) and all(tensor.data is not None for tensor in quantised):
            return None
        if support is None:
            raise Unsupported
        check_storage(node, support.state_inputs)
        return support.translate(self._variables, node)

    def _with_stored_weights(self, node: Node) -> Node:
        """Weights that the file dequantises with a node of their own can stay 8-bit too."""
        inputs = (self._stored.get(tensor, tensor) if at == 1 else tensor for at, tensor in enumerate(node.inputs))
        return replace(node, inputs=tuple(inputs))

    def _translate_body(self, body: Model, inputs: Sequence[Tensor]) -> tuple[tuple[Layer, ...], list[Tensor]]:
        pairs = zip(body.inputs, inputs, strict=False)
        if any(own.is_quantised and not own.value.has_units_of(given.value) for own, given in pairs):
            raise Unsupported("whose subgraph takes an input in another type or scale")
        return _Translator(body, inputs, self._variables, self._refusals).run()

    def _add_plain(self, listed: Node) -> None:
        from build_rules.compiler.frontends.tflite import plain

        node = _with_real_constants(self._resolved_node(listed))
        plain.check(node)
        if any(tensor.is_free for tensor in node.outputs) and not self._refusals:
            for output, shape in zip(listed.outputs, plain.shapes_of(node), strict=True):
                self._resize(output, shape)
        self._plain.append((listed, replace(node, outputs=tuple(map(self._resolve, listed.outputs)))))

    def _import_plain_nodes(self) -> None:
        waiting, self._plain = self._plain, []
        if not waiting:
            return
        from build_rules.compiler.frontends.tflite import plain

        inner, nodes = {id(listed) for listed, _ in waiting}, [node for _, node in waiting]
        made = [tensor for listed, _ in waiting for tensor in listed.outputs]
        read_later = (x for x in made if x in self._last_reader and id(self._last_reader[x]) not in inner)
        wanted = dict.fromkeys([*(tensor for tensor in self._model.outputs if tensor in made), *read_later])
        try:
            if wanted and not self._refusals:
                self._layers += plain.layers_of(nodes, list(map(self._resolve, wanted)))
        except EdgeError:
            for node in nodes:  # The importer stops at its first failure, and the user should learn of all.
                try:
                    plain.check_alone(node)
                except (Malformed, Unsupported) as reason:
                    self._refusals.add(node.operator, node.label, str(reason))
            if not self._refusals:
                raise


def _with_real_constants(node: Node) -> Node:
    """If a node gives floats, turn its quantised constants into floats."""

    def real(tensor: Tensor | None) -> Tensor | None:
        if not (tensor and tensor.is_quantised and tensor.data is not None):
            return tensor
        return replace(tensor, dtype="float32", data=real_values(tensor), scales=(), zero_points=())

    gives_floats = all(tensor.dtype == "float32" for tensor in node.outputs)
    return replace(node, inputs=tuple(map(real, node.inputs))) if gives_floats else node

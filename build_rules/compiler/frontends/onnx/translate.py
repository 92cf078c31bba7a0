"""Translate an ONNX model to a graph, node by node.

A quantised node becomes integer layers, if the table in operators.py has a translation that takes it. Any other node is
computed as the file has it, which is in float between a DequantizeLinear and a QuantizeLinear. Each run of such nodes
is an "island". It goes to plain.py, and only that needs TVM's importer.
"""

from contextlib import suppress
from dataclasses import replace

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.onnx import file, fourier, subgraphs
from build_rules.compiler.frontends.onnx.builder import Builder
from build_rules.compiler.frontends.onnx.clamps import fuse_clamps
from build_rules.compiler.frontends.onnx.dft import REAL_FFT
from build_rules.compiler.frontends.onnx.folding import fold
from build_rules.compiler.frontends.onnx.grids import (
    SCATTERS,
    SELECTIONS,
    Grid,
    grid_of,
    input_grid,
    output_grid,
    stored_shift,
)
from build_rules.compiler.frontends.onnx.model import QDQ, QUANTISED, UNKNOWN, Model, Node, Tensor
from build_rules.compiler.frontends.onnx.operators import OPERATORS
from build_rules.compiler.frontends.onnx.trees import TREE_OPERATORS, tree_layers
from build_rules.compiler.frontends.refusals import Malformed, Refusals, Unsupported, damaged
from build_rules.compiler.graph import Graph, Value

_FIX = "export the model without them, and do their work in your own code before or after the model's"
_DYNAMIC_FIX = (
    'name the float model as the source, with calibration under [data] and precision = "int8"; '
    "or quantise it with onnxruntime's quantize_static"
)


def onnx_graph(content: bytes, *, int16: bool = True) -> Graph:
    proto = file.read_onnx(content)
    model, refusals = fourier.with_magnitudes(fold(proto)), Refusals()
    builder = Builder(model)
    inputs = tuple(_interface(tensor.name, tensor, input_grid(model, tensor)) for tensor in model.inputs)
    builder.values |= zip(model.inputs, inputs, strict=True)
    results = _Translator(builder, _is_quantised(model) and (int16 or not _is_all_16_bits(model)), refusals).run()
    is_dynamic = any("DynamicQuantize" in operator or "MatMulNBits" in operator for operator in refusals)
    refusals.raise_any(_DYNAMIC_FIX if is_dynamic else _FIX)
    outputs = tuple(
        builder.view(result, _interface(file.declared(entry).name, tensor, output_grid(model, tensor)))
        for result, tensor, entry in zip(results, model.outputs, proto.graph.output, strict=True)
    )
    return fuse_clamps(Graph(inputs, outputs, tuple(builder.layers)))


class _Translator:
    """Translates the main graph, or one body."""

    def __init__(self, builder: Builder, is_quantised: bool, refusals: Refusals) -> None:
        """Without `is_quantised`, even the nodes on bytes go to TVM, whose kernels suit every backend."""
        self._builder, self._is_quantised, self._refusals = builder, is_quantised, refusals
        self._model = builder.model
        self._island: dict[Tensor, Node] = {}  # The maker of each tensor that waits for plain.py.
        self._rounded_later: set[Tensor] = set()
        for node in reversed(self._model.nodes):
            if node.operator in QDQ or self._rounded_later.intersection(node.outputs):
                self._rounded_later.update(node.variables)

    def run(self) -> list[Value]:
        """Add the layers to the builder, and return the outputs."""
        for node in self._model.nodes:
            try:
                self._translate(node)
            except Unsupported as reason:
                self._refusals.add(node.written_as, node.label, str(reason))
                self._skip(node)
            except Malformed as fault:
                raise damaged("ONNX", f"{node.name} {fault}") from None
        self._import_island()
        return list(map(self._builder.export, self._model.outputs))

    def _translate(self, node: Node) -> None:
        if node.result in self._builder.lazy:  # The node has been folded into the layer before it.
            return
        if node.bodies:
            self._control(node)
            return
        if node.operator in TREE_OPERATORS and node.result.dtype != UNKNOWN:
            self._import_island()
            source, result = self._builder.export(node.source), node.result.as_value()
            self._builder.layers += tree_layers(node, source, result)
            self._builder.values[node.result] = result
            return
        if node.operator == REAL_FFT:
            self._spectrum(node)
            return
        if self._may_be_integer(node):
            if not self._island.keys().isdisjoint(node.variables):
                self._import_island()
            with suppress(Unsupported), self._builder.attempt():
                OPERATORS[node.operator].translate(self._builder, node)
                return
        from build_rules.compiler.frontends.onnx import plain

        plain.check(node)
        if any(tensor.dtype == UNKNOWN for tensor in node.variables):
            self._skip(node)
        else:
            self._island |= dict.fromkeys(node.outputs, node)

    def _may_be_integer(self, node: Node) -> bool:
        tensors = (*node.variables, *node.outputs)
        if not self._is_quantised or node.operator not in OPERATORS:
            return False
        if any(tensor.dtype == UNKNOWN or not tensor.elements for tensor in tensors):
            return False
        if node.operator in QDQ:
            with suppress(Unsupported):
                return bool(grid_of(node))
            return False
        floats = [tensor for tensor in node.variables if tensor.dtype == "float32"]
        has_integers = any(x and (x.dtype in QUANTISED or x.codes) for x in node.inputs)
        if not (floats or has_integers) or not all(tensor in self._builder.lazy for tensor in floats):
            return False
        # A float result that is not rounded again is worth computing from integers only if that takes no arithmetic.
        picks = node.result.dtype in QUANTISED and node.operator in ("Clip", "Concat", "Pad", "Relu", "Resize")
        is_exact = picks or node.operator in (*SELECTIONS, *SCATTERS, "ArgMax", "ArgMin")
        return is_exact or not self._rounded_later.isdisjoint(node.outputs)

    def _spectrum(self, node: Node) -> None:
        """An FFT takes over the waiting nodes that cut its frames."""
        frames, source, taken = fourier.frames_of(node, self._model, self._island)
        for each in taken:
            del self._island[each.result]
        self._import_island()
        result = node.result.as_value()
        self._builder.layers += frames.layers(node.name, self._builder.export(source), fourier.parts_of(node), result)
        self._builder.values[node.result] = result

    def _control(self, node: Node) -> None:
        self._import_island()
        if node.result.dtype != UNKNOWN and all(tensor.elements for tensor in (*node.variables, *node.outputs)):
            layers = subgraphs.TRANSLATIONS[node.operator](self._builder, node, self._body)
            self._builder.layers += layers
            return
        for body in node.bodies:  # The fault may lie with one of their nodes.
            self._body(body)
        if node.result.dtype != UNKNOWN:
            raise Unsupported("with an empty tensor")
        if all(tensor.dtype != UNKNOWN for body in node.bodies for tensor in body.outputs):
            raise Unsupported("whose shape is not known before the run")
        self._skip(node)

    def _body(self, body: Model) -> Graph:
        builder, inputs = self._builder.within(body), tuple(tensor.as_value() for tensor in body.inputs)
        builder.values |= zip(body.inputs, inputs, strict=True)
        outputs = _Translator(builder, self._is_quantised, self._refusals).run()
        return fuse_clamps(Graph(inputs, tuple(outputs), tuple(builder.layers)))

    def _skip(self, node: Node) -> None:
        """Pretend that a node was translated, so that later nodes are refused only for their own faults."""
        self._builder.values |= {tensor: tensor.as_value() for tensor in node.outputs}

    def _import_island(self) -> None:
        nodes, self._island = list(dict.fromkeys(self._island.values())), {}
        if nodes:
            self._import(nodes)

    def _import(self, nodes: list[Node]) -> None:
        from build_rules.compiler.frontends.onnx import plain

        builder, inner, made = self._builder, set(nodes), dict.fromkeys(y for node in nodes for y in node.outputs)
        read = (tensor for node in nodes for tensor in node.variables if tensor not in made)
        inputs = {tensor: builder.export(tensor) for tensor in (*self._model.inputs, *read) if tensor.data is None}
        read_later = (tensor for tensor in made if not inner.issuperset(self._model.readers(tensor)))
        wanted = list(dict.fromkeys((*filter(made.__contains__, self._model.outputs), *read_later)))
        try:
            graph = plain.imported(nodes, inputs, wanted)
        except EdgeError:
            faults = plain.faults(nodes)
            if not faults and len(nodes) == 1:
                raise
            for node, reason in faults:
                self._refusals.add(node.written_as, node.label, reason)
            if faults:
                builder.values |= {tensor: tensor.as_value() for tensor in made}
            else:  # TVM fails only on some combination of the nodes, as when it fuses them.
                self._import(nodes[: len(nodes) // 2])
                self._import(nodes[len(nodes) // 2 :])
        else:
            builder.layers += graph.layers
            builder.values |= {x: builder.view(y, x.as_value()) for x, y in zip(wanted, graph.outputs, strict=True)}


def _is_quantised(model: Model) -> bool:
    return any(node.operator in QDQ or any(x and x.codes for x in node.inputs) for node in model.every_node())


def _is_all_16_bits(model: Model) -> bool:
    types = {x.dtype for node in model.every_node() if node.operator in QDQ for x in (node.source, node.result)}
    return bool(types) and types.isdisjoint(("int8", "uint8"))


def _interface(name: str, tensor: Tensor, grid: Grid | None) -> Value:
    value = Value(name, tensor.dtype, tensor.shape)
    if grid is None or tensor.dtype not in QUANTISED:
        return value
    return replace(value, scale=grid.scale, zero_point=grid.zero_point - stored_shift(tensor.dtype))

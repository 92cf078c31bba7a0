"""Float TFLite models, through TVM's importer."""

from typing import Any
from unittest import mock

import tflite
from tvm import relax
from tvm.relax.frontend.tflite import tflite_frontend

from build_rules.base.errors import EdgeError
from build_rules.compiler.frontends.refusals import Refusals, Unsupported
from build_rules.compiler.frontends.relax_graph import FLOAT_FIX, check_size, graph_from_relax, import_failure
from build_rules.compiler.frontends.tflite.file import Model, Node
from build_rules.compiler.frontends.tflite.importer import Importer
from build_rules.compiler.frontends.tflite.operands import activation, check_storage
from build_rules.compiler.graph import Graph

# TVM imports these, but they need control flow, state, or shapes that are known only at run time.
_NOT_STATIC = {
    *("CALL", "CALL_ONCE", "IF", "WHILE", "STABLEHLO_WHILE"),
    *("ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    *("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "UNIQUE", "WHERE"),
}


def float_graph(model: Model, content: bytes) -> Graph:
    root = tflite.Model.GetRootAs(content)
    _refuse_unsupported(model, root)
    imported: dict[str, Any] = {}

    def converter(file: Any, subgraph: Any, table: Any, *rest: Any) -> Any:
        nonlocal imported
        imported = table.exprs
        return Importer(model, file, subgraph, table, *rest)

    # The importer tells tensors apart by name, but a file may repeat names or have none.
    with mock.patch.object(tflite_frontend, "get_tensor_name", lambda _, index: f"t{index}"):
        try:
            module = tflite_frontend.from_tflite(root, op_converter=converter)
        except EdgeError:
            raise
        except Exception as error:  # The importer fails with every kind of exception.
            pending = (node for node in model.nodes if _key(node) not in imported)
            raise import_failure(next((node.name for node in pending), "the model"), error) from None

    for node in model.nodes:
        declared = (tensor for tensor in node.outputs if not tensor.is_free and f"t{tensor.index}" in imported)
        for tensor in declared:
            check_size(node.name, imported[f"t{tensor.index}"], tensor.shape)

    names = [(imported[_key(node)], node.name) for node in model.nodes if _key(node) in imported]
    return graph_from_relax(module, [t.value for t in model.inputs], [t.value for t in model.outputs], names)


def _key(node: Node) -> str:
    return f"t{node.outputs[0].index}" if node.outputs else ""


def _refuse_unsupported(model: Model, root: Any) -> None:
    importer = tflite_frontend.OperatorConverter(root, root.Subgraphs(0), None, relax.BlockBuilder())
    refusals = Refusals()
    for node in model.nodes:
        try:
            if node.operator not in importer.convert_map or node.operator in _NOT_STATIC:
                raise Unsupported
            check_storage(node)
            activation(node)
            if node.operator == "SOFTMAX" and node.options.get("Beta") != 1:
                raise Unsupported("in float with a beta other than 1")  # The importer ignores beta.
            if node.operator == "MIRROR_PAD" and node.options.get("Mode") != tflite.MirrorPadMode.REFLECT:
                raise Unsupported("in SYMMETRIC mode")
            for tensor in node.tensors:
                if tensor.data is None and tensor.dtype in ("float16", "float64", "complex64", "string"):
                    raise Unsupported(f"on {tensor.dtype}")
        except Unsupported as reason:
            refusals.add(node.operator, node.label, str(reason))
    if any(node.operator == "WHILE" for node in model.nodes):
        refusals.raise_any("give the .keras file, whose recurrent layers are unrolled, or set unroll=True on them")
    has_state = any(
        tensor.storage == "state" or tensor.dtype == "resource" for n in model.nodes for tensor in n.tensors
    )
    refusals.raise_any("quantise the model to int8, in which state is supported" if has_state else FLOAT_FIX)

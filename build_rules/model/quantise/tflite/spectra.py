"""Describes a TFLite model's nodes to model/quantise/spectra.py."""

from ai_edge_litert import schema_py_generated as schema

from build_rules.model.convert.tflite_edit import builtin_in, indices
from build_rules.model.convert.tflite_file import OPERATOR_NAMES
from build_rules.model.quantise.spectra import Step, around_ffts, is_filter_bank

_ARITHMETIC = {
    *("ABS", "ADD", "CAST", "COMPLEX_ABS", "DIV", "IMAG", "LOG", "MAXIMUM", "MEAN", "MINIMUM", "MUL", "NEG", "POW"),
    *("REAL", "REDUCE_MAX", "REDUCE_MIN", "RSQRT", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB", "SUM"),
    *("CONCATENATION", "EXPAND_DIMS", "GATHER", "MIRROR_PAD", "PACK", "PAD", "PADV2", "RESHAPE", "SLICE", "SQUEEZE"),
    *("RESIZE_BILINEAR", "STRIDED_SLICE", "TRANSPOSE"),
}


def front_end(model: schema.ModelT) -> list[schema.OperatorT]:
    """Return the operators of the main subgraph that stay float for the sake of an FFT."""
    graph = model.subgraphs[0]

    def step(node: schema.OperatorT) -> Step:
        name = OPERATOR_NAMES.get(builtin_in(model, node))
        inputs, outputs = indices(node.inputs), indices(node.outputs)
        is_arithmetic = name in _ARITHMETIC
        if name in ("BATCH_MATMUL", "FULLY_CONNECTED"):
            weights = model.buffers[graph.tensors[inputs[1]].buffer].data
            is_arithmetic = is_filter_bank(None if weights is None else weights.view("<f4"))
        return Step("fft" if name == "RFFT2D" else "arithmetic" if is_arithmetic else "layer", inputs, outputs)

    return [graph.operators[at] for at in sorted(around_ffts(list(map(step, graph.operators or ()))))]

"""Non-maximum suppression of an SSD's boxes. Source: micro/kernels/detection_postprocess.cc."""

from dataclasses import asdict

from build_rules.compiler.graph import Detect, Layer
from build_rules.compiler.isa import Isa
from build_rules.compiler.kernels.kernel import CFunction, Kernel
from build_rules.compiler.kernels.nest import Nest, address, buffer
from build_rules.model.c_interface.model_files import float_literal

_TENSORS = ("offsets", "table", "anchors", "boxes", "classes", "scores", "found")


def detect(operator: Detect, layer: Layer, isa: Isa) -> Kernel:
    (_, boxes, offsets), columns = layer.inputs[0].shape, layer.inputs[1].shape[2]
    named = zip(_TENSORS, (*layer.inputs, *layer.outputs), strict=True)
    scratch = [("alive", "int32", boxes), ("corners", "float32", 4 * boxes), ("merits", "float32", boxes)]
    buffers = [buffer(*each) for each in (*((name, x.dtype, x.elements) for name, x in named), *scratch)]
    thresholds = {name: float_literal(getattr(operator, name)) for name in ("least_score", "most_overlap")}
    values = asdict(operator) | thresholds | {"boxes": boxes, "offsets": offsets, "columns": columns}
    function, nest = CFunction.of("detect", values, writes=tuple(range(len(layer.inputs), len(buffers)))), Nest()
    nest.call(function, *map(address, buffers))
    workspace = tuple(4 * size for _, _, size in scratch)
    return Kernel("detect", nest.function(buffers), workspace=workspace, c_functions=(function,))

"""Rewrites a quantised ONNX model so that any machine computes what ONNX Runtime computes on an Arm board.

The board's session fuses DequantizeLinear and QuantizeLinear into integer kernels, which round differently from the
float operators that the file has. In a deep model, one value that rounds the other way can move an output by 60
quantisation steps. So the reference has to round exactly as the board does.

Source paths are those of github.com/microsoft/onnxruntime, under onnxruntime/core/.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from build_rules.model.convert.onnx_edit import Replacement, replace_nodes
from build_rules.model.samples.values import Array


def as_on_arm(content: bytes) -> bytes:
    """Return the graph that the board's session runs. It must be run without further optimisation."""
    options = onnxruntime.SessionOptions()  # By default every optimisation is on, as in edge_onnxruntime.c.
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # Hide the warning that an optimised file may suit only this machine.
    # Only Arm builds fuse int8 by default: QDQIsInt8Allowed in optimizer/qdq_transformer/selectors_actions/.
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        # NchwcTransformer rearranges float convolutions for the vector width of this machine.
        onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], disabled_optimizers=["NchwcTransformer"]
        )
        model = onnx.load(options.optimized_model_filepath)
    replace_nodes(model.graph, _tabulate)
    return bytes(model.SerializeToString())


def _tabulate(replacement: Replacement) -> None:
    """Replace an operator whose Arm kernel rounds in its own way with a table of that kernel's 65,536 results."""
    if (kernel := _KERNELS.get(replacement.node.op_type)) is None:
        return
    # The inputs are A, its scale and its zero point; the same for B; and the result's scale and zero point.
    scales = [scale.item() for position in (1, 4, 6) if (scale := replacement.constant(position)) is not None]
    zeros = [zero for position in (2, 5, 7) if (zero := replacement.constant(position)) is not None]
    if len(scales) < 3 or not zeros or len(zeros) < sum(bool(replacement.input(position)) for position in (2, 5, 7)):
        return  # A scale or a zero point is computed as the model runs, or no zero point tells the type.
    limits = np.iinfo(zeros[0].dtype)
    a_zero, b_zero, y_zero = (0 if (each := replacement.constant(at)) is None else each.item() for at in (2, 5, 7))
    levels = np.arange(limits.min, limits.max + 1)
    results = kernel(levels[:, None] - a_zero, levels - b_zero, np.array(scales, np.float32), y_zero)
    if results is None:
        return
    a, b = (replacement.add("Cast", replacement.input(position), to=onnx.TensorProto.INT32) for position in (0, 3))
    index = replacement.add("Add", replacement.add("Mul", a, np.int32(256)), b)
    table = results.clip(limits.min, limits.max).astype(limits.dtype).ravel()
    replacement.add("Gather", table, replacement.add("Sub", index, np.int32(257 * limits.min)))
    replacement.nodes[-1].output[:] = replacement.node.output


def _add(a: Array, b: Array, scales: Array, zero_point: int) -> Array | None:
    """The NEON kernel of mlas/lib/qladd.cpp works in fixed point, and rounds halves away from zero.

    Outside its range of scales it works in float, as x86 does, and the result here is None.
    """
    ratios = scales[:2] / scales[2]
    if not (ratios.min() >= 2**-14 and 2**-10 <= ratios.max() < 256):
        return None
    shift = 22 - math.frexp(ratios.max())[1]
    a_multiplier, b_multiplier = (round(float(ratio) * 2**shift) for ratio in ratios)
    total = a * a_multiplier + b * b_multiplier
    return np.asarray(((total - (total < 0) + (1 << shift - 1)) >> shift) + zero_point)


def _multiply(a: Array, b: Array, scales: Array, zero_point: int) -> Array:
    """The NEON kernel of mlas/lib/qlmul.cpp is compiled to a fused multiply-add, which rounds once and not twice."""
    ratio = float(scales[0] * scales[1] / scales[2])
    return np.asarray(np.rint((a * b * ratio + zero_point).astype(np.float32)))


_KERNELS = {"QLinearAdd": _add, "QLinearMul": _multiply}

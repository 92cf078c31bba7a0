"""Read and check a TFLite node's tensors and options. Cited paths are under tensorflow/lite/ in tflite-micro."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import MOST_ELEMENTS, Node, Tensor, enum_names
from build_rules.compiler.graph import (
    QUANTISED,
    UNCLAMPED,
    Clamp,
    Layer,
    Operator,
    Shape,
    Window,
)
from build_rules.compiler.integers import clamp, limits, round_away

BYTES = ("int8", "uint8")
MOVABLE = (*QUANTISED, "int32", "int64", "float32")  # Wide types occur at the ends of a quantised model.

_ACTIVATION_NAMES = enum_names(tflite.ActivationFunctionType)
_ACTIVATIONS: dict[str, Clamp] = {"NONE": UNCLAMPED, "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Resized(Exception):
    """A node's real output shape differs from the placeholder that the file has for it."""

    def __init__(self, output: Tensor, shape: Shape) -> None:
        self.output, self.shape = output, shape


def layer(node: Node, operator: Operator, *inputs: Tensor) -> list[Layer]:
    """Translate a node to one layer, which reads these inputs at run time."""
    return [Layer(node.name, operator, tuple(x.value for x in inputs), tuple(y.value for y in node.outputs))]


def check_storage(node: Node, state: Collection[int] = ()) -> None:
    """Refuse tensors whose bytes are not simply their elements. Inputs at the positions `state` may be variables."""
    for position, tensor in enumerate((*node.inputs, *node.outputs)):
        if tensor is None or (tensor.storage == "state" and position in state):
            continue
        if tensor.storage == "state":
            raise Unsupported("with state that lasts between runs")
        if tensor.storage:
            raise Unsupported(f"with {tensor.dtype} weights")
    if node.options.get("WeightsFormat"):
        raise Unsupported("with shuffled weights")


def optional(node: Node, position: int) -> Tensor | None:
    return node.inputs[position] if position < len(node.inputs) else None


def required(node: Node, position: int) -> Tensor:
    if (tensor := optional(node, position)) is None:
        raise Malformed(f"lacks input {position}")
    return tensor


def operand(node: Node, position: int, dtypes: Collection[str] = QUANTISED, rank: int | None = None) -> Tensor:
    return checked(required(node, position), "input", dtypes, rank)


def custom_options(node: Node) -> dict[str, Any]:
    """The FlexBuffers map in which a custom operator keeps its options."""
    try:
        options = flexbuffers.Loads(node.custom_options) if node.custom_options else {}
    except Exception:  # The library has no verifier, and fails with every kind of exception.
        options = None
    if not isinstance(options, dict):
        raise Malformed("has options that are not a FlexBuffers map")
    return options


def setting(node: Node, position: int, meaning: str, count: int | None = None) -> list[int]:
    """Read a constant integer input that configures the node, such as its axes."""
    tensor = required(node, position)
    if tensor.data is None:
        raise Unsupported(f"with {meaning} not known until run time")
    if tensor.dtype not in ("int32", "int64") or count not in (None, tensor.data.size):
        raise Malformed(f"has {tensor.value} where {meaning} should be")
    return [int(number) for number in tensor.data.flat]


def axis_of(number: int, rank: int) -> int:
    if not -rank <= number < rank:
        raise Malformed(f"has the axis {number} for a tensor of rank {rank}")
    return number % rank


def result(node: Node, dtypes: Collection[str], shape: Shape | None = None) -> Tensor:
    if len(node.outputs) != 1:
        raise Malformed(f"has {len(node.outputs)} outputs")
    return shaped(checked(node.outputs[0], "output", dtypes), shape)


def shaped(output: Tensor, shape: Shape | None) -> Tensor:
    if shape is not None and output.shape != shape:
        if output.is_free and min(shape, default=1) > 0 and math.prod(shape) <= MOST_ELEMENTS:
            raise Resized(output, shape)
        raise Malformed(f"gives the shape {list(shape)}, but its output has {list(output.shape)}")
    return output


def check_same_scale(source: Tensor, output: Tensor) -> None:
    """Refuse a change of scale in an operator for which TFLite Micro ignores the scales."""
    if not source.value.has_units_of(output.value):
        raise Unsupported("with a change of scale or zero point")


def check_symmetric(node: Node) -> None:
    """TFLite's int16 arithmetic ignores zero points."""
    for tensor in node.tensors:
        if tensor.dtype == "int16" and (not tensor.scales or any(tensor.zero_points)):
            raise Unsupported("on int16 that has no scale, or a zero point other than 0")


def check_units(output: Tensor, steps: int, zero_point: int) -> None:
    """Refuse an output whose scale is not `1 / steps`. Like TFLite Micro, allow an error of 0.1% for int16."""
    is_near = math.isclose(output.value.scale * steps, 1, rel_tol=1e-3 if output.dtype == "int16" else 0)
    if not is_near or output.value.zero_point != zero_point:
        raise Unsupported(f"with an output other than scale 1/{steps} and zero point {zero_point}")


def span(tensor: Tensor) -> int:
    """A bound on how far an element lies from the zero point."""
    return 2**8 if tensor.dtype in BYTES else 2**15 + abs(tensor.value.zero_point)


def check_factor(factor: float, largest_operand: int = 2**8) -> None:
    """TFLite Micro shifts an operand left before it multiplies by a factor above 1, and that must fit an int32."""
    if factor * largest_operand >= 2**30:
        times = "millions" if factor >= 2**21 else "thousands"
        raise Unsupported(f"with an output scale {times} of times finer than its input's")


def checked(tensor: Tensor, role: str, dtypes: Collection[str], rank: int | None = None) -> Tensor:
    if tensor.dtype not in dtypes:
        raise Unsupported(f"with {tensor.dtype} {role}")
    if 0 in tensor.shape:
        raise Unsupported(f"with an empty {role}")
    if rank is not None and len(tensor.shape) != rank:
        raise Malformed(f"needs an {role} of rank {rank}, but has {list(tensor.shape)}")
    if tensor.dtype in BYTES or tensor.is_quantised:
        if len(tensor.scales) != 1:
            raise Unsupported(f"with an {role} that has {len(tensor.scales) or 'no'} scales")
        value, (least, greatest) = tensor.value, limits(tensor.dtype)
        if not (0 < value.scale < math.inf and least <= value.zero_point <= greatest):
            raise Malformed(f"has an {role} with scale {value.scale:g} and zero point {value.zero_point}")
    return tensor


def activation(node: Node) -> Clamp:
    """Return the range of real numbers to which a node's fused activation clamps."""
    number = node.options.get("FusedActivationFunction", 0)
    name = _ACTIVATION_NAMES.get(number, str(number))
    if name not in _ACTIVATIONS:
        raise Unsupported(f"with the fused activation {name}")
    return _ACTIVATIONS[name]


def fused_clamp(node: Node, output: Tensor) -> tuple[int, int]:
    return quantized_range(activation(node), output)


def quantized_range(reals: Clamp, output: Tensor) -> tuple[int, int]:
    """Source: CalculateActivationRangeQuantized in kernels/kernel_util.cc, which divides in single precision."""
    with np.errstate(over="ignore"):
        steps = np.clip(np.array(reals, np.float32) / np.float32(output.value.scale), -(2**16), 2**16)
    low, high = (clamp(output.value.zero_point + round_away(step), limits(output.dtype)) for step in steps)
    return low, high


def window(node: Node, image: Shape, size: tuple[int, int]) -> tuple[Window, tuple[int, int]]:
    """A node's window, and the height and width of its output. Source: kernels/padding.h."""
    options = node.options
    stride = options.get("StrideH", 0), options.get("StrideW", 0)
    dilation = options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)
    same = options.get("Padding") == tflite.Padding.SAME
    if not all(0 < number < 2**15 for number in (*size, *stride, *dilation)):
        raise Malformed(f"has the window {list(size)}, stride {list(stride)} and dilation {list(dilation)}")
    if not same and options.get("Padding") != tflite.Padding.VALID:
        raise Malformed("has an unknown kind of padding")

    unpadded = Window(size, stride, dilation)

    def along(axis: int) -> tuple[int, int]:
        extent = image[1 + axis]
        outputs = (extent - (1 if same else unpadded.reach(axis, 1))) // stride[axis] + 1
        return outputs, max(unpadded.reach(axis, outputs) - extent, 0) // 2

    (height, above), (width, left) = along(0), along(1)
    return Window(size, stride, dilation, (above, left)), (height, width)


def check_copy(source: Tensor, node: Node, shape: Shape) -> None:
    """Check that the node's output has this shape, and the type and scale of `source`."""
    check_same_scale(source, result(node, [source.dtype], shape))

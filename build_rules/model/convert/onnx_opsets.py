"""Brings an ONNX model of an old operator set up to set 13, in which settings are inputs and Softmax has one axis.

onnx's version converter serves below set 7 and above set 13. Between them it changes the meaning of Upsample, Resize
and Hardmax. The meanings here are those of onnxruntime's upsamplebase.h, softmax.cc and hardmax.cc.
"""

import math
from contextlib import suppress

import numpy as np
import onnx
import onnx.version_converter

from build_rules.model.convert.onnx_limits import all_nodes
from build_rules.model.convert.onnx_walk import Rewrite, rewrite

CURRENT = 13
_OLDEST = 7  # Earlier sets have their own rules of broadcasting, and onnxruntime runs few of their operators.

# The attributes that have become inputs, in the inputs' order. A float takes the type of the first input.
_NOW_INPUTS = {
    "Clip": ("min", "max"),
    "Dropout": ("ratio",),
    "Pad": ("pads", "value"),
    "ReduceSum": ("axes",),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
}


def opset_of(model: onnx.ModelProto) -> int:
    return int(next((each.version for each in model.opset_import if not each.domain), CURRENT))


def set_opset(model: onnx.ModelProto, version: int) -> None:
    imports = {each.domain: each.version for each in model.opset_import} | {"": version}
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*each) for each in imports.items())
    model.ir_version = max(
        model.ir_version, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    )


def update(model: onnx.ModelProto) -> None:
    """Bring a model up to `CURRENT`. One that cannot be converted keeps its operator set."""
    if opset_of(model) < _OLDEST:
        with suppress(RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
            model.CopyFrom(onnx.version_converter.convert_version(model, _OLDEST))
    has_batched_scan = opset_of(model) == 8 and any(node.op_type == "Scan" for node in all_nodes(model))
    if _OLDEST <= opset_of(model) < CURRENT and not has_batched_scan:
        rewrite(model, _update_node, to_other_opset=True)
        set_opset(model, CURRENT)


def _update_node(old: Rewrite) -> None:
    match "" if old.node.domain else old.node.op_type:
        case "Softmax" | "LogSoftmax" | "Hardmax":
            _softmax(old)
        case "Upsample" | "Resize" if old.known.opsets[""] < 11:
            _resize(old)
        case "Resize":  # An empty tensor used to stand for an input that is left out.
            old.change("Resize", *("" if old.known.shape(name) == (0,) else name for name in old.node.input))
        case "Scatter":
            old.change("ScatterElements", *old.node.input)
        case "BatchNormalization" if old.attribute("spatial") is not None:
            _batch_normalization(old)
        case operator if any(old.attribute(name) is not None for name in _NOW_INPUTS.get(operator, ())):
            _move_attributes(old, _NOW_INPUTS[operator])


def _move_attributes(old: Rewrite, names: tuple[str, ...]) -> None:
    values = [old.attribute(name) for name in names]
    while values[-1] is None:
        values.pop()
    operands = (
        "" if value is None else np.array(value, old.dtype()) if isinstance(value, float) else np.int64(value).ravel()
        for value in values
    )
    old.change(old.node.op_type, old.input(0), *operands, without=names)


def _softmax(old: Rewrite) -> None:
    """These operators used to work on all the axes from `axis` on, taken as one."""
    operator, source, shape, axis = old.node.op_type, old.input(0), old.shape(), old.attribute("axis", 1)
    if axis == -1 or (shape and math.prod(shape[axis:][1:]) == 1):
        old.change(operator, source, axis=axis)
    else:
        rows = old.add(operator, old.add("Flatten", source, axis=axis), axis=-1)
        old.give(old.add("Reshape", rows, np.array(shape, np.int64) if shape else old.add("Shape", source)))


def _resize(old: Rewrite) -> None:
    """Pixels used to be counted from their corners. The nearest was found by rounding up if the axis shrinks."""
    source, mode = old.input(0), old.attribute("mode", "nearest").lower().replace("bilinear", "linear")
    scales = old.constant(1) if old.input(1) else np.array(old.attribute("scales"), np.float32)
    how = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest" and scales is not None and (scales < 1).any():
        source = old.add("Resize", source, "", np.minimum(scales, 1), nearest_mode="ceil", **how)
        if (scales := np.maximum(scales, 1)).max() == 1:
            old.give(source)
            return
    old.give(old.add("Resize", source, "", old.input(1) if scales is None else scales, nearest_mode="floor", **how))


def _batch_normalization(old: Rewrite) -> None:
    """With `spatial` = 0, each element has its own statistics. MXNet wrote that beside those of whole channels."""
    source, scale, bias, mean, variance = old.node.input
    if old.attribute("spatial") or len(old.shape(1) or ()) <= 1:
        old.change("BatchNormalization", *old.node.input, without=["spatial"])
        return
    spread = old.add("Sqrt", old.add("Add", variance, np.array(old.attribute("epsilon", 1e-5), old.dtype())))
    old.give(old.add("Add", old.add("Mul", old.add("Sub", source, mean), old.add("Div", scale, spread)), bias))

"""Finds the layer at which a quantised model parts from its float source."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from build_rules.model.convert.reference import invoke_litert, litert_interpreter, read_signature
from build_rules.model.convert.tflite_file import flex_operators
from build_rules.model.samples.values import Array, dequantise, quantise

# The error, as a share of a tensor's own variation, from which a layer counts as diverged. Rounding to 8 bits over a
# well-chosen range gives a few percent.
_DIVERGED = 0.2
# What onnxruntime's quantiser adds to a tensor's name, once it has been through QuantizeLinear and DequantizeLinear.
_ROUNDED = "_DequantizeLinear_Output"

Trace = dict[str, tuple[str, Array]]  # By tensor name, in the order of running: what made it, and its real values.


def first_divergence(source: Path, model: Path, sample: Sequence[Array]) -> str:
    """Run one of the source's samples through both, and name the first tensor that differs too much."""
    if source.suffix == ".tflite" and flex_operators(source):
        return "a model with Flex operators cannot be traced layer by layer"
    trace = _trace_onnx if source.suffix == ".onnx" else _trace_tflite
    tensors = read_signature(model).inputs
    floats = trace(source, sample)
    integers = trace(model, [quantise(array, tensor) for array, tensor in zip(sample, tensors, strict=True)])
    errors = list(_errors(floats, integers))
    if not errors:
        return "the two models have no tensor in common to compare"
    if diverged := [(place, error) for place, error in errors if error > _DIVERGED]:
        return "the first layer that diverges is {}: its error is {:.0%} of its signal".format(*diverged[0])
    before = [0.0, *(error for _, error in errors)]
    place, error = errors[int(np.argmax(np.diff(before)))]
    return f"no layer diverges by {_DIVERGED:.0%}; the error grows most at {place}, to {error:.1%}"


def _errors(floats: Trace, integers: Trace) -> Iterator[tuple[str, float]]:
    for name, (maker, wanted) in floats.items():
        if name in integers and (got := integers[name][1]).size == wanted.size > 0:
            yield f'{maker} "{name[:80]}"', _relative_error(got.ravel(), wanted.ravel())


def _relative_error(got: Array, wanted: Array) -> float:
    """By the mean square, which shows clipping; or by the median, which shows an outlier taking all the steps."""
    errors, live = np.abs(got - wanted), wanted != 0
    if not live.any():
        return 0
    by_squares = np.sqrt(np.mean(errors**2)) / (wanted.std() or np.abs(wanted).max())
    # Scores after a softmax are mostly next to nothing, and rightly round to it.
    is_shares = wanted.min() >= 0 and wanted.max() <= 1
    return float(max(by_squares, 0 if is_shares else np.median(errors[live]) / np.median(np.abs(wanted[live]))))


def _trace_tflite(model: Path, inputs: Sequence[Array]) -> Trace:
    interpreter = litert_interpreter(model, keep_tensors=True)
    invoke_litert(interpreter, inputs)
    details = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    makers = {tensor["index"]: "the input" for tensor in interpreter.get_input_details()}
    makers |= {index: node["op_name"] for node in interpreter._get_ops_details() for index in node["outputs"]}
    trace = {}
    for index, maker in makers.items():
        if index in details and np.dtype(details[index]["dtype"]).kind in "fiu":
            scale, zero_point = details[index]["quantization"]
            values = interpreter.get_tensor(index).astype(np.float64)
            trace[details[index]["name"]] = maker, (values - zero_point) * (scale or 1)
    return trace


def _trace_onnx(model: Path, inputs: Sequence[Array]) -> Trace:
    from build_rules.model.convert.onnx_file import every_tensor

    tensors = every_tensor(model, inputs)
    trace = {name: entry for name, entry in tensors.items() if entry[1].dtype.kind == "f" and entry[0] != "Constant"}
    signature = read_signature(model)
    for tensor in (*signature.inputs, *signature.outputs):
        trace[tensor.name] = tensors[tensor.name][0], dequantise(tensors[tensor.name][1], tensor)
    return trace | {name.removesuffix(_ROUNDED): entry for name, entry in trace.items() if name.endswith(_ROUNDED)}

"""The operators that prepare features. Each follows onnxruntime's file of its name, such as scaler.cc."""

import numpy as np
from onnx import TensorProto, numpy_helper

from build_rules.model.convert.onnx_ml.scores import ONE, ZERO, as_float, floats, input_shape
from build_rules.model.convert.onnx_walk import Rewrite
from build_rules.model.samples.values import Array


def scaler(old: Rewrite) -> None:
    offset, scale = (_by_feature(old, floats(old, name)) for name in ("offset", "scale"))
    old.give(old.add("Mul", old.add("Sub", as_float(old), offset), scale))


def imputer(old: Rewrite) -> None:
    kind, dtype = ("float", np.float32) if old.dtype() == np.float32 else ("int64", np.int64)
    missing = np.array(old.attribute(f"replaced_value_{kind}", 0), dtype)
    values = _by_feature(old, np.array(old.attribute(f"imputed_value_{kind}s", []), dtype))
    source = old.input(0)
    is_missing = old.add("IsNaN", source) if np.isnan(missing) else old.add("Equal", source, missing)
    old.give(old.add("Where", is_missing, values, source))


def binarizer(old: Rewrite) -> None:
    old.give(old.add("Where", old.add("Greater", old.input(0), floats(old, "threshold", 0)), ONE, ZERO))


def normalizer(old: Rewrite) -> None:
    """MAX divides by the highest element, not by the highest magnitude. A row whose norm is 0 stays as it is."""
    source = as_float(old)
    match old.attribute("norm", "MAX"):
        case "MAX":
            norm = old.reduce("ReduceMax", source)
        case "L1":
            norm = old.reduce("ReduceSum", old.add("Abs", source))
        case "L2":
            norm = old.add("Sqrt", old.reduce("ReduceSum", old.add("Mul", source, source)))
        case _:
            return
    old.give(old.add("Div", source, old.add("Where", old.add("Equal", norm, ZERO), ONE, norm)))


def array_feature_extractor(old: Rewrite) -> None:
    """The indices count as one list, and a vector becomes a row."""
    rank = len(input_shape(old))
    picked = old.add("Gather", old.input(0), old.reshape(old.input(1), -1), axis=rank - 1)
    old.give(picked if rank > 1 else old.reshape(picked, 1, -1))


def feature_vectorizer(old: Rewrite) -> None:
    """Each input is cut or padded to its number of columns."""
    parts: list[str | Array] = []
    for position, columns in enumerate(old.attribute("inputdimensions")):
        shape = input_shape(old, position)
        count = shape[0] if len(shape) > 1 else 1
        part, lacking = old.reshape(as_float(old, position), count, -1), columns - np.prod(shape) // count
        if lacking < 0:
            part = old.add("Gather", part, np.arange(columns, dtype=np.int64), axis=1)
        parts += [part, np.zeros((count, lacking), np.float32)] if lacking > 0 else [part]
    old.give(old.add("Concat", *parts, axis=1))


def one_hot_encoder(old: Rewrite) -> None:
    """An unknown category gives zeros, whatever the attribute `zeros` says."""
    whole = old.add("Cast", old.reshape(old.input(0), *input_shape(old), 1), to=TensorProto.INT64)
    old.give(old.add("Where", old.add("Equal", whole, np.array(old.attribute("cats_int64s"), np.int64)), ONE, ZERO))


def label_encoder(old: Rewrite) -> None:
    keys, values = _numbers(old, "keys", "s"), _numbers(old, "values", "s")
    default = _numbers(old, "default", "") if any("default" in each.name for each in old.node.attribute) else None
    if default is None or default.dtype != values.dtype:
        default = np.array(-0.0 if values.dtype.kind == "f" else -1, values.dtype)
    if len(np.unique(keys)) != len(values):
        raise ValueError("a key is repeated")
    source = old.reshape(old.input(0), *input_shape(old), 1)
    matches = old.add("Equal", source, keys)
    if np.isnan(keys).any():
        matches = old.add("Or", matches, old.add("And", old.add("IsNaN", source), np.isnan(keys)))
    numbers = old.add("Where", matches, np.arange(1, len(keys) + 1, dtype=np.float32), ZERO)
    index = old.add("Cast", old.reshape(old.reduce("ReduceMax", numbers), *input_shape(old)), to=TensorProto.INT64)
    old.give(old.add("Gather", np.append(default, values), index))


def _numbers(old: Rewrite, stem: str, plural: str) -> Array:
    """Read an attribute of LabelEncoder, which has a name for each type."""
    if (tensor := old.attribute(f"{stem}_tensor")) is not None and tensor.data_type != TensorProto.STRING:
        return numpy_helper.to_array(tensor)
    for kind, dtype in (("int64", np.int64), ("float", np.float32)):
        if (value := old.attribute(f"{stem}_{kind}{plural}")) is not None:
            return np.array(value, dtype)
    raise ValueError("generated code has no strings")


def _by_feature(old: Rewrite, values: Array) -> Array:
    shape = input_shape(old)
    if len(values) != 1 and (len(shape) > 2 or len(values) != shape[-1]):
        raise ValueError("there is neither one value, nor one for each feature")
    return values

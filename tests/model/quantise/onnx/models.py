"""Small float ONNX models, and their errors once quantised. onnxruntime on the source is the oracle."""

import numpy as np
import onnx

from build_rules.model.convert import onnx_file
from build_rules.model.convert.reference import read_signature
from build_rules.model.quantise import recipe
from build_rules.model.samples.values import dequantise, quantise
from build_rules.project.schema import Quantise
from tests.compiler.onnx_models import normal
from tests.onnx_models import as_written


def save(folder, text, opset=17, **constants):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "ai.onnx.ml": 3]> net {text}')
    arrays = {name: np.asarray(array) for name, array in constants.items()}
    for name, array in arrays.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(proto, folder / "given.onnx")
    onnx_file.prepare(folder / "given.onnx", folder / "floats.onnx", {}, "m.toml")
    return folder / "floats.onnx"


def draw(source, count=32, seed=0):
    shapes = [tensor.shape for tensor in read_signature(source).inputs]
    return list(zip(*(normal(count, *shape, seed=seed + 9 * at) for at, shape in enumerate(shapes)), strict=True))


def quantised(source, samples, passes=None, **settings):
    """Return the deployed file and the outcome."""
    model, deployed = source.with_name("int8.onnx"), source.with_name("deployed.onnx")
    outcome = recipe.quantise(source, samples, Quantise(**settings), model, deployed, where="m.toml", passes=passes)
    for path in (model, deployed):
        onnx.checker.check_model(path, full_check=True)
    return deployed, outcome


def answers(path, samples):
    """Return each output's real values, for all the samples."""
    signature, run = read_signature(path), as_written(path)
    rows = [run(*map(quantise, sample, signature.inputs)) for sample in samples]
    return list(map(dequantise, map(np.array, zip(*rows, strict=True)), signature.outputs))


def errors(source, deployed, samples, part=...):
    """Return each output's root-mean-square error, as a share of its deviation."""
    pairs = zip(answers(source, samples), answers(deployed, samples), strict=True)
    return [np.sqrt(np.mean((wanted - got)[part] ** 2)) / wanted[part].std() for wanted, got in pairs]


def types(path):
    signature = read_signature(path)
    return " ".join(tensor.dtype for tensor in (*signature.inputs, *signature.outputs))

"""Quantise a float TFLite file, and measure the result on the interpreters."""

from functools import partial

import numpy as np

from build_rules.model.convert.reference import read_signature
from build_rules.model.quantise import recipe
from build_rules.model.samples.values import dequantise, quantise
from build_rules.project.schema import Quantise
from tests.compiler.host import litert, tflite_micro

# LiteRT's reference kernels, its optimised ones, and XNNPACK.
LITERT = [partial(litert, kernels=name) for name in ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")]


def draw(shape, count=32, seed=0):
    return np.float32(np.random.default_rng(seed).normal(size=(count, *shape)))


def quantised(source, samples, **settings):
    path = source.with_name("int8.tflite")
    return path, recipe.quantise(source, [(x,) for x in samples], Quantise(**settings), path, path, where="m.toml")


def error(source, path, samples, start=tflite_micro):
    """The root-mean-square error of the first output, as a share of its deviation."""
    signature, exact, run = read_signature(path), litert(source, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"), start(path)
    ours = np.stack([dequantise(run(quantise(x, signature.inputs[0]))[0], signature.outputs[0]) for x in samples])
    wanted = np.float64([exact(x)[0] for x in samples])
    return np.sqrt(np.mean((ours - wanted) ** 2)) / wanted.std()


def apply(net, name, *inputs, shape=None, dtype="float32", options=None, **fields):
    """Add any operator. An input that is not a tensor becomes a constant, of float32 or int32."""

    def constant(value):
        return net.constant(np.asarray(value, "f" if np.asarray(value).dtype.kind == "f" else "i"))

    tensors = [x if hasattr(x, "name") else constant(x) for x in inputs]
    shape = shape or next(x.shape for x in tensors if x.data is None)
    return net.node(name, tensors, net.tensor(shape, dtype), options, **fields)

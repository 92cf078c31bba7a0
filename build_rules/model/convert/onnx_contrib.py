"""Writes operators that only onnxruntime defines as standard ones, after its docs/ContribOperators.md."""

import math

import numpy as np

from build_rules.model.convert.onnx_walk import Rewrite, Rule


def _biased(old: Rewrite) -> str:
    return old.add("Add", old.input(0), old.input(1)) if old.input(1) else old.input(0)


def _gated(old: Rewrite, source: str, gate: str) -> None:
    """Give `source * (1 + gate) / 2`."""
    old.give(old.add("Mul", old.add("Mul", source, old.add("Add", gate, np.float32(1))), np.float32(0.5)))


def _gelu(old: Rewrite) -> None:
    source = _biased(old)
    _gated(old, source, old.add("Erf", old.add("Mul", source, np.float32(math.sqrt(0.5)))))


def _fast_gelu(old: Rewrite) -> None:
    source, slope = _biased(old), math.sqrt(2 / math.pi)
    square = old.add("Mul", old.add("Mul", source, source), np.float32(0.044715 * slope))
    _gated(old, source, old.add("Tanh", old.add("Mul", source, old.add("Add", square, np.float32(slope)))))


def _quick_gelu(old: Rewrite) -> None:
    gate = old.add("Sigmoid", old.add("Mul", old.input(0), np.float32(old.attribute("alpha", 1.702))))
    old.give(old.add("Mul", old.input(0), gate))


def _image_scaler(old: Rewrite) -> None:
    scaled = old.add("Mul", old.input(0), np.float32(old.attribute("scale", 1)))
    old.give(old.add("Add", scaled, np.array(old.attribute("bias", 0), np.float32).reshape(-1, 1, 1)))


def _affine(old: Rewrite) -> None:
    scaled = old.add("Mul", old.input(0), np.float32(old.attribute("alpha", 1)))
    old.give(old.add("Add", scaled, np.float32(old.attribute("beta", 0))))


# By domain and name. Those without a domain were experimental operators of ONNX, which has dropped them.
RULES: dict[tuple[str, str], Rule] = {
    ("", "Affine"): _affine,
    ("", "ImageScaler"): _image_scaler,
    ("com.microsoft", "BiasGelu"): _gelu,
    ("com.microsoft", "FastGelu"): _fast_gelu,
    ("com.microsoft", "Gelu"): _gelu,
    ("com.microsoft", "QuickGelu"): _quick_gelu,
}

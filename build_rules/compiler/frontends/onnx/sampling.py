"""Where a Resize samples its input. Source of the formulas: Resize in ONNX's Operators.md."""

from collections.abc import Callable

import numpy as np

from build_rules.compiler.frontends.onnx.model import Node
from build_rules.compiler.frontends.refusals import Unsupported
from build_rules.compiler.graph import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
}


def scales_of(node: Node) -> Array:
    if node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported("with a keep_aspect_ratio_policy")
    scales = np.array(node.result.shape, np.float32) / np.array(node.source.shape, np.float32)
    given = np.ravel(node.setting("scales", 2 if node.opset >= 11 else 1, ()))
    if len(given):
        scales[node.attributes.get("axes", slice(None))] = given
    return scales


def positions(node: Node, axis: int) -> Array:
    """Return each output element's position in the input. Computing in float32 breaks ties as onnxruntime does."""
    old, new, scale = node.source.shape[axis], node.result.shape[axis], scales_of(node)[axis]
    steps = np.arange(new, dtype=np.float32)
    mode = node.attributes.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 11 else "asymmetric")
    centred = (steps + 0.5) / scale - 0.5
    found = {
        "align_corners": steps * (old - 1) / max(new - 1, 1),
        "asymmetric": steps / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (scale * old)),
        "pytorch_half_pixel": centred if new > 1 else steps,
        "tf_half_pixel_for_nn": (steps + 0.5) / scale,
    }
    if mode not in found:
        raise Unsupported(f'with the coordinates "{mode}"')
    return np.asarray(np.clip(found[mode], 0, old - 1))


def nearest(node: Node, axis: int) -> Array:
    before_11 = "floor" if scales_of(node)[axis] >= 1 else "ceil"
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor" if node.opset >= 11 else before_11)
    if rounding not in _ROUNDINGS:
        raise Unsupported(f'with the nearest_mode "{rounding}"')
    return _ROUNDINGS[rounding](positions(node, axis)).astype(int)

"""Rewrites an MXNet symbol with only the operators and attributes that MXNet's ONNX exporter gets right.

The exporter was written for Gluon, which spells out every attribute. It knows few of the layers of older symbols, and
assumes wrong defaults for others. The meanings here are those of src/operator/ in MXNet 1.9.1. Each export is checked
against MXNet's own answers for the unchanged symbol.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any

import mxnet as mx

Node = dict[str, Any]  # As in a symbol file.
Entry = list[int]  # A node's position, and which of its outputs is meant.
Shape = tuple[int, ...]

# The second input of a loss layer is its label, which plays no part in inference.
_LOSSES = ("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput", "SoftmaxOutput", "SVMOutput")
_RENAMED = {
    **{f"{name}_v1": name for name in ("BatchNorm", "Convolution", "Pooling")},
    **dict.fromkeys(("LinearRegressionOutput", "MAERegressionOutput", "SVMOutput"), "_copy"),
    **dict.fromkeys(("IdentityAttachKLSparseReg", "make_loss"), "_copy"),
    "LogisticRegressionOutput": "sigmoid",
}
_FLAGS = (
    *("center_crop", "count_include_pad", "fix_gamma", "flatten", "global_pool", "keepdims"),
    *("multi_output", "no_bias", "preserve_shape", "squeeze_axis"),
)
_DEFAULTS = {
    "BatchNorm": {"fix_gamma": "True"},
    "Deconvolution": {"no_bias": "True"},
    "FullyConnected": {"flatten": "True"},
    "LRN": {"knorm": "2"},
}


def needed_inputs(symbol: Any) -> list[str]:
    """Return the names of the inputs and parameters, without the labels."""
    graph = json.loads(symbol.tojson())
    needed = {head[0] for head in graph["heads"]}
    for position, node in reversed(list(enumerate(graph["nodes"]))):
        if position in needed:
            needed.update(entry[0] for entry in node["inputs"][: 1 if node["op"] in _LOSSES else None])
    return [node["name"] for at, node in enumerate(graph["nodes"]) if at in needed and node["op"] == "null"]


def exportable(symbol: Any, parameters: dict[str, Any], shapes: dict[str, Shape]) -> tuple[Any, dict[str, Any]]:
    """Return a symbol that computes the same from inputs of these shapes, and its parameters."""
    graph, new = json.loads(symbol.tojson()), _Symbol(dict(parameters), shapes)
    places: list[int] = []

    def moved(entries: list[Entry]) -> list[Entry]:
        return [[places[position], *rest] for position, *rest in entries]

    for node in graph["nodes"]:
        operator, inputs = _RENAMED.get(node["op"], node["op"]), moved(node["inputs"])
        attributes = _DEFAULTS.get(operator, {}) | _plain(node.get("attrs", {}))
        if operator in ("_copy", "sigmoid"):
            attributes = {}
        inputs = inputs[:1] if node["op"] in _LOSSES else inputs
        node = {"op": operator, "name": node["name"], "attrs": attributes, "inputs": inputs}
        new.nodes.append(_RULES[operator](new, node) if operator in _RULES else node)
        places.append(len(new.nodes) - 1)
    return new.load(moved(graph["heads"])), new.parameters


def _plain(attributes: dict[str, str]) -> dict[str, str]:
    """Spell flags as the exporter expects, and drop what old symbols write for "not set"."""
    unset = {("layout", "None"), ("layout", "NCW"), ("p_value", "None"), ("count_include_pad", "None")}
    kept = {name: value for name, value in attributes.items() if (name, value) not in unset}
    if not any(_numbers(kept.get("target_shape", ""))):
        kept.pop("target_shape", None)
    return kept | {name: str(kept[name].lower() in ("1", "true")) for name in _FLAGS if name in kept}


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"-?\d+", text)))


class _Symbol:
    """The new symbol, as far as it has been built."""

    def __init__(self, parameters: dict[str, Any], shapes: dict[str, Shape]) -> None:
        self.nodes: list[Node] = []
        self.parameters = parameters
        self._shapes = shapes

    def load(self, heads: list[Entry]) -> Any:
        variables = [at for at, node in enumerate(self.nodes) if node["op"] == "null"]
        graph = {"nodes": self.nodes, "arg_nodes": variables, "heads": heads}
        return mx.sym.load_json(json.dumps(graph | {"attrs": {"mxnet_version": ["int", 10901]}}))

    def shape(self, entry: Entry) -> Shape:
        part = self.load([entry])
        known = {name: array.shape for name, array in self.parameters.items()} | self._shapes
        return tuple(part.infer_shape(**{name: known[name] for name in part.list_arguments()})[1][0])

    def add(self, node: Node) -> Entry:
        """Add a step on the way to a node of the old symbol, whose name it has."""
        self.nodes.append(node | {"name": f"{node['name']}_{len(self.nodes)}_{node['op'].strip('_').lower()}"})
        return [len(self.nodes) - 1, 0, 0]

    def add_parameter(self, node: Node, array: Any) -> Entry:
        entry = self.add(_like(node, "null"))
        self.parameters[self.nodes[-1]["name"]] = array
        return entry


def _like(node: Node, operator: str, *inputs: Entry, **attributes: object) -> Node:
    """Return another node with the same name."""
    return node | {"op": operator, "inputs": inputs, "attrs": {name: str(value) for name, value in attributes.items()}}


def _with(node: Node, **attributes: object) -> Node:
    return _like(node, node["op"], *node["inputs"], **(node["attrs"] | attributes))


def _is_set(node: Node, flag: str) -> bool:
    return bool(node["attrs"].get(flag) == "True")


def _batch_norm(new: _Symbol, node: Node) -> Node:
    source, gamma, *others = node["inputs"]
    if _is_set(node, "fix_gamma"):  # The stored gamma is ignored, and weight decay has often changed it.
        gamma = new.add_parameter(node, mx.nd.ones(new.shape(gamma)))
    if (axis := int(node["attrs"].get("axis", 1))) < 0:
        axis += len(new.shape(source))
    return _with(node | {"inputs": [source, gamma, *others]}, axis=axis)


def _leaky_relu(new: _Symbol, node: Node) -> Node:
    attributes = node["attrs"]
    if attributes.get("act_type") == "rrelu":
        bounds = float(attributes.get("lower_bound", 0.125)), float(attributes.get("upper_bound", 0.334))
        return _with(node, act_type="leaky", slope=sum(bounds) / 2)
    if attributes.get("act_type") != "prelu":
        return node
    source, slope = node["inputs"]
    if (rank := len(new.shape(source))) < 3 or len(sizes := new.shape(slope)) > 1:
        return node
    # MXNet aligns a vector of slopes with the channels, and ONNX with the last axis.
    shape, stored = (1, *sizes, *[1] * (rank - 2)), new.parameters.get(new.nodes[slope[0]]["name"])
    if stored is None:
        return node | {"inputs": [source, new.add(_like(node, "Reshape", slope, shape=shape))]}
    return node | {"inputs": [source, new.add_parameter(node, stored.reshape(shape))]}


def _softmax(new: _Symbol, node: Node) -> Node:
    """By default, SoftmaxOutput takes all but the batch as one axis, and SoftmaxActivation takes the last axis."""
    source = node["inputs"][0]
    shape = new.shape(source)
    if len(shape) > 2 and (_is_set(node, "multi_output") or node["attrs"].get("mode") == "channel"):
        return _like(node, "softmax", source, axis=1)
    if len(shape) <= 2 or _is_set(node, "preserve_shape") or node["op"] == "SoftmaxActivation":
        return _like(node, "softmax", source)
    flat = new.add(_like(node, "softmax", new.add(_like(node, "Flatten", source))))
    return _like(node, "Reshape", flat, shape=shape)


def _l2_normalization(new: _Symbol, node: Node) -> Node:
    source, mode = node["inputs"][0], node["attrs"].get("mode", "instance")
    axes = tuple(range(len(new.shape(source))))
    axes = {"instance": axes[1:], "channel": axes[1:2], "spatial": axes[2:]}[mode]
    sums = new.add(_like(node, "sum", new.add(_like(node, "elemwise_mul", source, source)), axis=axes, keepdims=True))
    guarded = new.add(_like(node, "_plus_scalar", sums, scalar=node["attrs"].get("eps", 1e-10)))
    return _like(node, "broadcast_div", source, new.add(_like(node, "sqrt", guarded)))


def _crop(new: _Symbol, node: Node) -> Node:
    if not _is_set(node, "center_crop"):
        return node
    sizes = zip(new.shape(node["inputs"][0])[2:], new.shape(new.add(node))[2:], strict=True)
    return _with(node, center_crop=False, offset=tuple((whole - part) // 2 for whole, part in sizes))


def _pooling(new: _Symbol, node: Node) -> Node:
    if node["attrs"].get("pool_type") != "sum":
        return node
    is_global = _is_set(node, "global_pool")
    window = new.shape(node["inputs"][0])[2:] if is_global else _numbers(node["attrs"]["kernel"])
    means = new.add(_with(node, pool_type="avg", count_include_pad=True))
    return _like(node, "_mul_scalar", means, scalar=math.prod(window))


def _reshape(new: _Symbol, node: Node) -> Node:
    """The exporter knows only some of the codes below -1, and not `target_shape`."""
    is_plain = min(_numbers(node["attrs"].get("shape", "")), default=-2) > 0
    return node if is_plain else _like(node, "Reshape", *node["inputs"], shape=new.shape(new.add(node)))


def _up_sampling(new: _Symbol, node: Node) -> Node:
    """Bilinear upsampling is a transposed convolution of each channel, with stored weights."""
    if node["attrs"].get("sample_type") != "bilinear":
        return node
    scale, channels = int(node["attrs"]["scale"]), new.shape(node["inputs"][0])[1]
    window = {"kernel": (2 * scale - scale % 2,) * 2, "stride": (scale,) * 2, "pad": (scale // 2,) * 2}
    return _like(
        node, "Deconvolution", *node["inputs"], num_filter=channels, num_group=channels, no_bias=True, **window
    )


# Each returns the node that takes the old one's place, and may first add others.
_RULES: dict[str, Callable[[_Symbol, Node], Node]] = {
    "BatchNorm": _batch_norm,
    "Crop": _crop,
    "L2Normalization": _l2_normalization,
    "LeakyReLU": _leaky_relu,
    "Pooling": _pooling,
    "Reshape": _reshape,
    "SoftmaxActivation": _softmax,
    "SoftmaxOutput": _softmax,
    "UpSampling": _up_sampling,
}

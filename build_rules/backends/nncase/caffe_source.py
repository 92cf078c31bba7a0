"""Rewrites the parts of a Caffe model that nncase's importer, src/importer/caffe/, would misread or crash on."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from build_rules.backends.nncase.caffe_format import Message, field, fields, parse, read_prototxt, varint
from build_rules.backends.nncase.source import NORMALISER, Normaliser, Source
from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.shapes import by_input
from build_rules.model.sniff import damaged, refuse_placeholder
from build_rules.project.model import Preprocessing

# Field numbers in caffe.proto.
_LAYER, _NAME, _BLOBS, _SHAPE, _DIM, _DATA = 100, 1, 7, 7, 1, 5
_POSITIVE = re.compile("[1-9][0-9]{0,18}")
_HAVE_WEIGHTS = ("Convolution", "InnerProduct", "BatchNorm", "Scale")


def prepare(
    prototxt: Path, caffemodel: Path, preprocessing: Preprocessing, folder: Path, normaliser: Normaliser | None = None
) -> Source:
    layers, inputs = _read_layers(prototxt, preprocessing)
    where = prototxt.as_posix()
    weights = _read_weights(caffemodel)
    for layer in layers:
        name = layer.word("name")
        if layer.word("type") in _HAVE_WEIGHTS and not weights.get(name):
            what = f'there are no weights for the layer "{name}"'
            raise EdgeError(what, where=caffemodel.as_posix(), fix=f"set `weights` to the file trained for {where}")
        if layer.word("type") == "Convolution":
            _repair_convolution(layer, weights[name], where)
    if normaliser:
        layers.insert(layers.index(inputs[0]) + 1, _normalising_layer(inputs[0], len(normaliser.gains)))
        channels = len(normaliser.gains)
        weights[NORMALISER] = [_blob([channels, 1, 1, 1], normaliser.gains), _blob([channels], normaliser.offsets)]

    source = Source(folder / "model.prototxt", folder / "model.caffemodel")
    source.model.write_text(str(Message(("layer", layer) for layer in layers)), encoding="utf-8")
    (folder / "model.caffemodel").write_bytes(b"".join(_weights_of(name, blobs) for name, blobs in weights.items()))
    return source


def input_shapes(prototxt: Path, preprocessing: Preprocessing) -> list[list[int]]:
    """Return the shape of each input: the one in the model's TOML file, or else the one in the .prototxt."""
    _, inputs = _read_layers(prototxt, preprocessing)
    return [shape for layer in inputs for shape in _shapes(layer, prototxt.as_posix())]


def _shapes(layer: Message, where: str) -> list[list[int]]:
    shapes = [shape.values("dim") for shape in layer.part("input_param").parts("shape")]
    if not all(_POSITIVE.fullmatch(size) for shape in shapes for size in shape):
        fix = "correct its `dim`, or set `shape` under [input] in the model's TOML file"
        raise EdgeError("an input's dimension is not a positive number", where=where, fix=fix)
    return [list(map(int, shape)) for shape in shapes]


def _read_layers(prototxt: Path, preprocessing: Preprocessing) -> tuple[list[Message], list[Message]]:
    """Return all the layers, and then the input layers alone."""
    refuse_placeholder(prototxt)
    network, where = read_prototxt(prototxt), prototxt.as_posix()
    if network.parts("layers"):
        fix = "convert both files with Caffe's upgrade_net_proto_text and upgrade_net_proto_binary"
        raise EdgeError("this network is in Caffe's first format, with `layers`", where=where, fix=fix)
    layers = [*_inputs_as_layers(network), *_without_dropout(network.parts("layer"))]
    inputs = [layer for layer in layers if layer.word("type") == "Input"]
    if not inputs:
        raise EdgeError("the network has no input", where=where, fix="give the deploy .prototxt, not the training one")
    limits.NODES.require(len(layers), "the network has", where)
    if not all(layer.values("top") for layer in inputs):
        raise EdgeError("an input layer has no `top`", where=where, fix="name its blob")
    _pin_shapes(inputs, preprocessing)
    for layer in inputs:
        for shape in _shapes(layer, where):
            limits.require_shape(shape, layer.word("top"), where)
    return layers, inputs


def _input_layer(name: str, shape: Sequence[object]) -> Message:
    dims = " ".join(f"dim: {size}" for size in shape)
    return parse(f'name: {name} type: "Input" top: {name} input_param {{ shape {{ {dims} }} }}')


def _inputs_as_layers(network: Message) -> list[Message]:
    """Turn the older `input`, `input_shape` and `input_dim` into Input layers. The importer ignores those fields."""
    dims = network.values("input_dim")
    shapes = [part.values("dim") for part in network.parts("input_shape")]
    shapes += [dims[at : at + 4] for at in range(0, len(dims), 4)]
    return [_input_layer(name, shape) for name, shape in zip(network.values("input"), shapes, strict=False)]


def _without_dropout(layers: list[Message]) -> list[Message]:
    """Remove in-place Dropout layers. The importer does not know them, and they do nothing outside training."""
    return [each for each in layers if each.word("type") != "Dropout" or each.word("top") != each.word("bottom")]


def _pin_shapes(inputs: list[Message], preprocessing: Preprocessing) -> None:
    """A Caffe network takes any size, so a declared shape replaces the file's."""
    names = [f"input_{index}" for index in range(len(inputs))]
    for layer, spec in zip(inputs, by_input(preprocessing.specs, names, preprocessing.file), strict=True):
        if spec and spec.shape:
            layer[:] = _input_layer(layer.values("top")[0], spec.shape)


def _read_weights(caffemodel: Path) -> dict[str, list[bytes]]:
    refuse_placeholder(caffemodel)
    try:
        layers = fields(caffemodel.read_bytes(), _LAYER)
        return {fields(layer, _NAME)[0].decode(): fields(layer, _BLOBS) for layer in layers}
    except (DecodeError, IndexError, UnicodeDecodeError):
        raise damaged(caffemodel, "it is not a Caffe NetParameter") from None


def _repair_convolution(layer: Message, blobs: list[bytes], where: str) -> None:
    """Add a missing bias, which the importer reads anyway. Rewrite `stride_h` and `stride_w`, which it ignores."""
    settings = layer.part("convolution_param")
    filters = settings.word("num_output")
    if not _POSITIVE.fullmatch(filters) or int(filters) > len(blobs[0]):  # Each filter needs at least one byte.
        what = f'the `num_output` of the layer "{layer.word("name")}" does not fit its weights'
        raise EdgeError(what, where=where, fix="correct it, or set `weights` to the file trained for this network")
    if len(blobs) == 1:
        blobs.append(_blob([int(filters)], [0.0] * int(filters)))
    if strides := [*settings.values("stride_h"), *settings.values("stride_w")]:
        settings.drop("stride_h", "stride_w")
        settings += [("stride", stride) for stride in strides]


def _normalising_layer(picture: Message, channels: int) -> Message:
    top, pixels = picture.values("top")[0], f'"{NORMALISER}_pixels"'
    picture.drop("top")
    picture.append(("top", pixels))
    settings = f"convolution_param {{ num_output: {channels} group: {channels} kernel_size: 1 }}"
    return parse(f'name: "{NORMALISER}" type: "Convolution" bottom: {pixels} top: {top} {settings}')


def _blob(shape: Sequence[int], values: Sequence[float]) -> bytes:
    dims = field(_DIM, b"".join(map(varint, shape)))
    return field(_SHAPE, dims) + field(_DATA, struct.pack(f"<{len(values)}f", *values))


def _weights_of(name: str, blobs: list[bytes]) -> bytes:
    return field(_LAYER, field(_NAME, name.encode()) + b"".join(field(_BLOBS, blob) for blob in blobs))

"""Matches the tensors that an app sees with the card's, which have other types and keep their channels last."""

import math
from collections.abc import Sequence

from msgspec import Struct

from build_rules.backends.cambricon.twins import CardTensor, Twins
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.shapes import by_input
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec

_PADDED_CHANNELS = 4  # The card pads pixels to four channels if the model has the vendor's "firstconv".


class Port(Struct, frozen=True):
    """One input or output. The app and the card each hold batch x pixels x channels, in their own order and type."""

    app: Tensor
    card: CardTensor
    channels_first: bool = False  # On the app's side.

    @property
    def channels(self) -> int:
        """The number of channels that the app sees. The card may have more, as padding."""
        return self.app.shape[1] if self.channels_first else self.app.elements // (self.batch * self.pixels)

    @property
    def card_channels(self) -> int:
        return math.prod(self.card.shape) // (self.batch * self.pixels)

    @property
    def batch(self) -> int:
        return self.app.shape[0] if self.channels_first else 1

    @property
    def pixels(self) -> int:
        if self.channels_first:
            return math.prod(self.app.shape[2:])
        return math.prod(self.card.shape[:-1])


class OfflineModel(Struct, frozen=True):
    """The contents of `M.cambricon.json`: everything that is needed to run `M.cambricon`."""

    function: str
    core_version: str
    cores: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


def like_source(twins: Twins, inputs: Sequence[Tensor], outputs: Sequence[Tensor] | None) -> OfflineModel:
    """Give the app the source's inputs and outputs. Without `outputs`, give it the card's, with channels first."""
    if outputs is None:
        outputs = [_as_app_sees(f"output_{index}", card, "NCHW") for index, card in enumerate(twins.outputs)]
    ports = _matched("input", inputs, twins.inputs), _matched("output", outputs, twins.outputs)
    return OfflineModel(twins.function, twins.core_version, twins.cores, *ports)


def like_card(twins: Twins, preprocessing: Preprocessing) -> OfflineModel:
    """Give the app the card's tensors, for a model that the user compiled. `[input]` may ask for channels first."""
    names = [f"input_{index}" for index in range(len(twins.inputs))]
    specs = by_input(preprocessing.specs, names, preprocessing.file)
    inputs = [
        _ready_input(name, card, spec or InputSpec(), preprocessing.file)
        for name, card, spec in zip(names, twins.inputs, specs, strict=True)
    ]
    outputs = [Port(_as_app_sees(f"output_{index}", card, "NHWC"), card) for index, card in enumerate(twins.outputs)]
    return OfflineModel(twins.function, twins.core_version, twins.cores, tuple(inputs), tuple(outputs))


def _as_app_sees(name: str, card: CardTensor, layout: str) -> Tensor:
    shape = card.shape
    if layout == "NCHW" and len(shape) > 2:
        shape = (shape[0], shape[-1], *shape[1:-1])
    return Tensor(name, "float32" if card.dtype == "float16" else card.dtype, shape)


def _ready_input(name: str, card: CardTensor, spec: InputSpec, file: str) -> Port:
    takes_pixels = card.dtype == "uint8" and len(card.shape) == 4 and card.shape[-1] == _PADDED_CHANNELS
    unpadded = CardTensor(card.dtype, (*card.shape[:-1], 1 if spec.color == "GRAY" else 3)) if takes_pixels else card
    app = _as_app_sees(name, unpadded, spec.layout or "NHWC")
    if spec.shape and spec.shape != app.shape:
        what = f"the offline model takes {name} as {list(app.shape)}, and `shape` is {list(spec.shape)}"
        raise EdgeError(what, where=file, fix="remove `shape`, or set `layout`; for another size, compile it again")
    app = Tensor(name, app.dtype, app.shape, pixels=takes_pixels)
    return Port(app, card, channels_first=spec.layout == "NCHW" and len(app.shape) > 2)


def _matched(role: str, tensors: Sequence[Tensor], cards: Sequence[CardTensor]) -> tuple[Port, ...]:
    if len(tensors) != len(cards):
        what = f"the source has {len(tensors)} {role}s, and the offline model has {len(cards)}"
        raise EdgeError(
            what, fix="the compiler drops what is unused, and cuts at a layer that the MLU lacks: see its log"
        )
    return tuple(_match(role, tensor, card) for tensor, card in zip(tensors, cards, strict=True))


def _match(role: str, tensor: Tensor, card: CardTensor) -> Port:
    title = f'the {role} "{tensor.name}"'
    if _as_app_sees("", card, "NHWC").dtype != tensor.dtype:
        what = f"{title} is {tensor.dtype} in the source, and {card.dtype} in the offline model"
        raise EdgeError(what, fix="let the model take and give float32")
    shape, wanted = tensor.shape, _without_ones(card.shape)
    as_is = _without_ones(shape) == wanted
    moved = len(shape) > 2 and _without_ones((shape[0], *shape[2:], shape[1])) == wanted
    # The vendor documents the order of four and five axes only.
    if len(shape) == 3 and as_is and moved and min(shape[1:]) > 1:
        what = f"{title} is {list(shape)}, so the order of its axes in the offline model is ambiguous"
        raise EdgeError(what, fix="give it four axes, or two")
    if not (moved if len(shape) > 3 else as_is or moved):
        what = f"{title} is {list(shape)} in the source, and {list(card.shape)} in the offline model"
        raise EdgeError(what, fix="the compiler may have cut the model at a layer that the MLU lacks: see its log")
    return Port(tensor, card, channels_first=moved)


def _without_ones(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]

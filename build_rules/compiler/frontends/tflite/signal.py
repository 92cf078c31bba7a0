"""TFLite Micro's Signal operators. Source: signal/micro/kernels/ in tflite-micro, which checks few of their sizes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from build_rules.compiler.frontends.frames import Frames
from build_rules.compiler.frontends.refusals import Malformed, Unsupported
from build_rules.compiler.frontends.tflite.file import MOST_ELEMENTS, Node, Tensor
from build_rules.compiler.frontends.tflite.operands import checked, custom_options, operand, shaped
from build_rules.compiler.frontends.tflite.variables import Variables
from build_rules.compiler.graph import Concatenate, Copy, Layer, Shape, Signal, Slice, Value

_GAINS = 125  # PCAN's table has an entry for 0 and for 1, and four for each further bit of a uint32, less the last.


def _option(node: Node, name: str, least: int = 0, most: int = 2**31 - 1) -> int:
    value = custom_options(node).get(name)
    if not isinstance(value, int):
        raise Malformed(f"lacks the option {name}")
    if not least <= value <= most:
        raise Malformed(f"has {value} for its option {name}, which must lie between {least} and {most}")
    return int(value)


def _rows(node: Node, dtypes: Sequence[str], least_rank: int = 1) -> Tensor:
    source = operand(node, 0, dtypes)
    if len(source.shape) < least_rank:
        raise Malformed(f"needs an input of rank {least_rank} or more, but has {list(source.shape)}")
    return source


def _results(node: Node, *wanted: tuple[str, Shape]) -> tuple[Value, ...]:
    if len(node.outputs) != len(wanted):
        raise Malformed(f"has {len(node.outputs)} outputs")
    pairs = zip(node.outputs, wanted, strict=True)
    return tuple(shaped(checked(y, "output", [dtype]), shape).value for y, (dtype, shape) in pairs)


def _layer(node: Node, kind: str, inputs: Sequence[Tensor], outputs: tuple[Value, ...], **settings: int) -> list[Layer]:
    return [Layer(node.name, Signal(kind, settings), tuple(x.value for x in inputs), outputs)]


def _with_state(layer: Layer, *state: Value) -> list[Layer]:
    following = tuple(map(replace, state))
    return [
        replace(layer, inputs=layer.inputs + state, outputs=layer.outputs + following),
        *(Layer(layer.name, Copy(), (new,), (old,)) for new, old in zip(following, state, strict=True)),
    ]


def _window(variables: Variables, node: Node) -> list[Layer]:
    source, weights = _rows(node, ["int16"]), operand(node, 1, ["int16"], rank=1)
    if source.value.elements % weights.shape[0]:
        raise Malformed(f"has {weights.shape[0]} weights for {list(source.shape)}")
    outputs, shift = _results(node, ("int16", source.shape)), _option(node, "shift", most=31)
    return _layer(node, "window", [source, weights], outputs, width=weights.shape[0], shift=shift)


def _auto_scale(variables: Variables, node: Node) -> list[Layer]:
    source = operand(node, 0, ["int16"], rank=1)
    return _layer(node, "auto_scale", [source], _results(node, ("int16", source.shape), ("int32", ())))


def _rfft(variables: Variables, node: Node) -> list[Layer]:
    source = _rows(node, ["int16", "float32"])
    length = _option(node, "fft_length", source.shape[-1], MOST_ELEMENTS)
    # TFLite Micro itself crashes on a prime factor above 5, for which KISS FFT needs a heap.
    if length % 2 or length < 4 or (2 if source.dtype == "int16" else 2 * 3 * 5) ** length.bit_length() % length:
        raise Unsupported(f"of {source.dtype} with the length {length}")
    outputs = _results(node, (source.dtype, (*source.shape[:-1], length + 2)))
    if source.dtype == "float32":
        return Frames.of_rows(source.shape, length).layers(node.name, source.value, ("real", "imaginary"), outputs[0])
    return _layer(node, "rfft", [source], outputs, length=length, width=source.shape[-1])


def _energy(variables: Variables, node: Node) -> list[Layer]:
    source = operand(node, 0, ["int16"], rank=1)
    bins = source.shape[0] // 2
    start, end = _option(node, "start_index", most=bins), _option(node, "end_index", most=bins)
    return _layer(node, "energy", [source], _results(node, ("uint32", (bins,))), bins=bins, start=start, end=end)


def _filter_bank(variables: Variables, node: Node) -> list[Layer]:
    source, channels = operand(node, 0, ["uint32"], rank=1), _option(node, "num_channels", 1)
    falling, rising, *layout = tables = [operand(node, at, ["int16"], rank=1) for at in range(1, 6)]
    columns = [x.data[: channels + 1].astype(int) for x in layout if x.data is not None]
    if len(columns) < len(layout):
        raise Unsupported("whose channels are not constant")
    if any(len(column) <= channels or column.min() < 0 for column in columns):
        raise Malformed(f"does not describe {channels} channels")
    first_bins, first_weights, widths = columns
    if (first_bins + widths).max() > source.shape[0] or (first_weights + widths).max() > min(
        falling.shape + rising.shape
    ):
        raise Malformed("has a channel that reaches beyond its input or its weights")
    return _layer(node, "filter_bank", [source, *tables], _results(node, ("uint64", (channels,))), channels=channels)


def _square_root(variables: Variables, node: Node) -> list[Layer]:
    source, shift = operand(node, 0, ["uint64"], rank=1), operand(node, 1, ["int32"], rank=0)
    return _layer(node, "square_root", [source, shift], _results(node, ("uint32", source.shape)))


def _spectral_subtraction(variables: Variables, node: Node) -> list[Layer]:
    source = operand(node, 0, ["uint32"], rank=1)
    _option(node, "num_channels", source.shape[0], source.shape[0])
    factors = ("smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing")
    settings = {name: _option(node, name) for name in (*factors, "min_signal_remaining", "clamping")}
    settings |= {name: _option(node, name, most=31) for name in ("smoothing_bits", "spectral_subtraction_bits")}
    outputs = _results(node, *[("uint32", source.shape)] * 2)
    noise = variables.of_node(node, "noise", "uint32", source.shape)
    return [
        Layer(node.name, Signal("spectral_subtraction", settings), (source.value, noise), outputs),
        Layer(node.name, Copy(), outputs[1:], (noise,)),
    ]


def _pcan(variables: Variables, node: Node) -> list[Layer]:
    source, noise, gains = inputs = [
        operand(node, at, [x], rank=1) for at, x in enumerate(("uint32", "uint32", "int16"))
    ]
    if noise.shape != source.shape or gains.shape[0] < _GAINS:
        raise Malformed(f"has the noise {noise.value} and the gains {gains.value} for {source.value}")
    return _layer(
        node, "pcan", inputs, _results(node, ("uint32", source.shape)), shift=_option(node, "snr_shift", 0, 63)
    )


def _log(variables: Variables, node: Node) -> list[Layer]:
    source = operand(node, 0, ["uint32"], rank=1)
    shift, scale = _option(node, "input_correction_bits", most=31), _option(node, "output_scale")
    return _layer(node, "log", [source], _results(node, ("int16", source.shape)), shift=shift, scale=scale)


def _after_earlier(variables: Variables, node: Node, kept: int) -> tuple[list[Layer], Value]:
    """Return each row of the input after the `kept` samples that came before it, and the layers that make that."""
    source = _rows(node, ["int16"]).value
    if not kept:
        return [], source
    *outer, width = source.shape
    earlier = variables.of_node(node, "samples", "int16", (*outer, kept), source)
    joined, following = replace(earlier, shape=(*outer, kept + width)), replace(earlier)
    return [
        Layer(node.name, Concatenate(len(outer)), (earlier, source), (joined,)),
        Layer(node.name, _columns(width, earlier.shape), (joined,), (following,)),
        Layer(node.name, Copy(), (following,), (earlier,)),
    ], joined


def _columns(first: int, shape: Shape) -> Slice:
    return Slice((*[0] * (len(shape) - 1), first), (1,) * len(shape), shape)


def _delay(variables: Variables, node: Node) -> list[Layer]:
    shape = _rows(node, ["int16"]).shape
    outputs = _results(node, ("int16", shape))
    layers, joined = _after_earlier(variables, node, _option(node, "delay_length", most=MOST_ELEMENTS))
    return [*layers, Layer(node.name, _columns(0, shape), (joined,), outputs)]


def _framer(variables: Variables, node: Node) -> list[Layer]:
    *outer, width = _rows(node, ["int16"]).shape
    step, is_prefilled = _option(node, "frame_step", 1, width), _option(node, "prefill")
    size, frames = _option(node, "frame_size", step if is_prefilled else 1, MOST_ELEMENTS), width // step
    if width % step:
        raise Malformed(f"cannot cut {width} samples into steps of {step}")
    outputs = _results(node, ("int16", (*outer, frames, size)), ("bool", ()))
    unfilled = 0 if is_prefilled else math.ceil(size / step) - 1  # The frames before the first valid one.
    if unfilled % frames:
        raise Unsupported("without `prefill`, of whose frames only some are valid in one run")
    layers, joined = _after_earlier(variables, node, size - step if is_prefilled else unfilled * step)
    settings = {"width": joined.shape[-1], "frames": frames, "size": size, "step": step, "wait": unfilled // frames}
    cut = Layer(node.name, Signal("framer", settings), (joined,), outputs)
    return [*layers, *_with_state(cut, variables.of_node(node, "runs", "int32", (1,)))]


def _stacker(variables: Variables, node: Node) -> list[Layer]:
    source = operand(node, 0, ["int16"], rank=1)
    left, right = (_option(node, f"stacker_{side}_context") for side in ("left", "right"))
    stacked = _option(node, "num_channels", source.shape[0], source.shape[0]) * (left + 1 + right)
    outputs, step = (
        _results(node, ("int16", (stacked,)), ("bool", ())),
        _option(node, "stacker_step", 1, left + 1 + right),
    )
    (stack,) = _layer(node, "stacker", [source], outputs, stacked=stacked, right=right, step=step)
    rows, wait = variables.of_node(node, "rows", "int16", (stacked,)), variables.of_node(node, "wait", "int32", (1,))
    return _with_state(stack, rows, wait)


def _overlap_add(variables: Variables, node: Node) -> list[Layer]:
    source = _rows(node, ["int16", "float32"], least_rank=2)
    *outer, frames, size = source.shape
    step = _option(node, "frame_step", 1, size)
    outputs = _results(node, (source.dtype, (*outer, frames * step)))
    (add,) = _layer(node, "overlap_add", [source], outputs, frames=frames, size=size, step=step)
    return _with_state(add, variables.of_node(node, "sums", source.dtype, (*outer, size)))


TRANSLATIONS: dict[str, Callable[[Variables, Node], list[Layer]]] = {
    f'custom operator "Signal{name}"': translate
    for name, translate in {
        "Delay": _delay,
        "Energy": _energy,
        "FftAutoScale": _auto_scale,
        "FilterBank": _filter_bank,
        "FilterBankLog": _log,
        "FilterBankSpectralSubtraction": _spectral_subtraction,
        "FilterBankSquareRoot": _square_root,
        "Framer": _framer,
        "OverlapAdd": _overlap_add,
        "PCAN": _pcan,
        "Rfft": _rfft,
        "Stacker": _stacker,
        "Window": _window,
    }.items()
}

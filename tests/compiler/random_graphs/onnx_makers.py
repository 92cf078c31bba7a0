"""A maker for each ONNX operator. Each takes the draft `d` and a tensor `x` of it."""

import math
from functools import partial

import numpy as np
import onnx

from tests.compiler.random_graphs import onnx_control_makers as control
from tests.compiler.random_graphs.draft import Maker, require
from tests.compiler.random_graphs.onnx_draft import EXACT, FLOAT_ERROR, Error

_TWO_ROUNDINGS = Error(
    0.26
)  # As in TFLite, a product is rounded to a half step or finer before it is rounded to a step.
_FIXED_POINT = Error(0.05, 3)  # A bias, a mean or an exponential has a limited number of fractional bits.


def _normal(d, *shape):
    return np.float32(d.rng.normal(size=shape))


def _weights_and_bias(d, x, shape, axis, channels, has_bias=True):
    per_channel = d.chance(0.7) and channels == shape[axis]
    reals = _normal(d, *shape) / np.sqrt(math.prod(shape) / channels * np.mean(d.values[x] ** 2))
    if not per_channel and not d.is_float:  # Dead filters. A scale of their own would be 0.
        np.moveaxis(reals, axis, 0)[1:][d.rng.random(shape[axis] - 1) < 0.5] = 0
    weights = d.constant(reals, axis if per_channel else None, d.any_byte())
    if not has_bias or d.chance(0.2):
        return [weights]
    if d.is_float:
        return [weights, _normal(d, channels)]
    scale = np.float32(x.grid[0] * weights.grid[0])
    integers = np.int32(_normal(d, channels) / scale)
    return [weights, d.dequantised(d.operand(integers), (scale,), 0 if per_channel else None)]


def _after_sums(d, y, axis):
    """A quantised layer may have a clamp or a batch norm before its QuantizeLinear."""
    if d.form == "QDQ" and d.chance(0.2):
        return d.rounded(d.node("Relu", y), FLOAT_ERROR)
    if d.form == "QDQ" and axis == 1 and d.chance(0.15):
        return batch_norm(d, y)
    return d.rounded(y, FLOAT_ERROR)


def _window(d, x, size, dilation, keeps_shape=False, is_pool=False):
    """The attributes of a window that fits the padded input."""
    rank = len(x.shape) - 2
    size, dilation, strides = size[-rank:], dilation[-rank:], d.pair(3, 0 if keeps_shape else 0.5)[-rank:]
    attributes = {"kernel_shape": size, "strides": strides} | ({"dilations": dilation} if max(dilation) > 1 else {})
    # onnxruntime has no automatic padding with dilation, and lets it be negative if the stride exceeds the window.
    if max(dilation) == 1 and (np.array(strides) <= size).all() and d.chance(0.25):
        return attributes | {"auto_pad": d.choice(["SAME_UPPER", "SAME_LOWER"])}
    lost = (np.array(size) - 1) * dilation
    if keeps_shape or (lost >= x.shape[2:]).any():
        pads = [*(lost // 2), *(lost - lost // 2)]
    else:
        pads = [d.number(0, taps - 1 if is_pool else 3) * d.chance(0.5) for taps in size * 2]
    require(not is_pool or (np.array(pads) < size * 2).all())
    return attributes | {"pads": list(map(int, pads))}


def conv(d, x):
    x, keeps_shape = d.of_rank(x, 3, 4, 4), d.chance(0.4)
    depth, attributes = x.shape[1], _window(d, x, d.filter_size(), d.pair(3, 0.2), keeps_shape)
    groups = d.choice([1, 1, depth, depth, d.choice(n for n in (1, 2, 3, 4) if depth % n == 0)])
    channels = depth if keeps_shape else groups * d.number(1, max(17 // groups if groups < depth else 2, 1))
    shape = (channels, depth // groups, *attributes["kernel_shape"])
    require(math.prod(shape) < 20_000)
    return _after_sums(
        d, d.node("Conv", x, *_weights_and_bias(d, x, shape, 0, channels), group=groups, **attributes), 1
    )


def conv_transpose(d, x):
    x, channels = d.of_rank(x, 3, 4, 4), d.number(1, 9)
    size, strides = (pair[2 - len(x.shape) :] for pair in (d.pair(5, 1), d.pair(3, 0.8)))
    pads, extra = [d.number(0, (taps - 1) // 2) for taps in size * 2], [d.number(0, n - 1) for n in strides]
    operands = _weights_and_bias(d, x, (x.shape[1], channels, *size), 1, channels)
    return _after_sums(d, d.node("ConvTranspose", x, *operands, strides=strides, pads=pads, output_padding=extra), 1)


def gemm(d, x):
    x, channels, turns_a, turns_b = d.of_rank(x, 2), d.number(1, 23), d.chance(0.2), d.chance(0.6)
    shape = (x.shape[0 if turns_a else 1], channels)[:: -1 if turns_b else 1]
    gain = d.rng.uniform(0.5, 2) if d.chance(0.3) else 1.0
    operands = _weights_and_bias(d, x, shape, 0 if turns_b else 1, channels)
    y = d.node("Gemm", x, *operands, transA=int(turns_a), transB=int(turns_b), alpha=gain, beta=gain)
    return _after_sums(d, y, 1)


def matmul(d, x):
    channels = x.shape[-1] if x.shape[-1] < 40 and d.chance(0.3) else d.number(1, 23)
    if d.form != "QOperator" and d.chance(0.5):
        shape = x.shape[-1], min(channels, 1600 // x.shape[-1])
        other = d.moved("Transpose", d.fresh(shape[::-1])) if d.chance(0.4) else d.fresh(shape)
        return d.rounded(d.node("MatMul", x, other), FLOAT_ERROR)
    (weights,) = _weights_and_bias(d, x, (x.shape[-1], channels), 1, channels, has_bias=False)
    return _after_sums(d, d.node("MatMul", x, weights), -1)


def batch_norm(d, x):
    x = d.of_rank(x, 2, 3, 4)
    gain, shift, mean = (_normal(d, x.shape[1]) for _ in range(3))
    y = d.node("BatchNormalization", x, gain, shift, mean, np.float32(d.rng.uniform(0.5, 2, x.shape[1])))
    return d.rounded(y, _FIXED_POINT)


def pool(operator, d, x):
    x, is_max = d.of_rank(x, 3, 4, 4), operator == "MaxPool"
    attributes = _window(d, x, d.pair(4, 1), d.pair(2, 0.15 * is_max), is_pool=True)
    # Before operator set 22, onnxruntime's shape inference and its kernels disagree on some pools with ceil_mode.
    if "pads" in attributes and d.opset >= 22 and d.chance(0.6):
        attributes["ceil_mode"] = 1
    if is_max:
        require("dilations" not in attributes or min(x.shape[2:]) > 1)  # Else a window could miss every element.
        return d.moved(operator, x, **attributes)
    # onnxruntime's QLinearAveragePool also counts what ceil_mode adds beyond the padding. Its AveragePool does not.
    counts_padding = d.chance(0.4) and not (d.form == "QOperator" and "ceil_mode" in attributes)
    return d.rounded(d.node(operator, x, count_include_pad=int(counts_padding), **attributes), _FIXED_POINT)


def global_pool(operator, d, x):
    x = d.of_rank(x, 3, 4)
    return d.moved(operator, x) if operator == "GlobalMaxPool" else d.rounded(d.node(operator, x), _FIXED_POINT)


def reduce(operator, d, x):
    rank = len(x.shape)
    axes = [axis - rank * d.chance(0.3) for axis in sorted({d.number(0, rank - 1) for _ in range(d.number(1, 2))})]
    as_input = d.opset >= (13 if operator == "ReduceSum" else 18)
    operands, attributes = ([axes], {}) if as_input else ([], {"axes": axes})
    attributes["keepdims"] = int(d.chance(0.7))
    if operator in ("ReduceMax", "ReduceMin"):
        return d.moved(operator, x, *operands, **attributes)
    return d.rounded(d.node(operator, x, *operands, **attributes), _TWO_ROUNDINGS)


def position(operator, d, x):
    return d.node(operator, x, axis=d.axis(len(x.shape)), keepdims=d.number(0, 1))


def softmax(d, x):
    # onnxruntime's QLinearSoftmax is right only with the scale and zero point that its quantiser gives it.
    grid = (np.float32(1 / 256), np.array(np.iinfo(d.byte).min, d.byte)) if d.form == "QOperator" else None
    return d.rounded(d.node("Softmax", x, axis=d.axis(len(x.shape))), _FIXED_POINT, grid)


def along_an_axis(operator, d, x):
    """In a quantised graph, this is a float layer after the integers."""
    return d.node(operator, x, axis=d.axis(len(x.shape)))


def _operands(d, x):
    """x and an earlier tensor, a constant, a new input or x again, in either order."""
    if (earlier := d.partners(x)) and d.chance(0.75):
        other = d.choice(earlier)
    elif d.chance(0.1):
        other = x
    else:
        shape = d.broadcasting(x.shape)
        other = d.constant(_normal(d, *shape)) if d.chance(0.6) else d.fresh(shape)
    return [x, other][:: d.choice([1, -1])]


def binary(operator, d, x):
    if d.form == "QDQ" and operator in ("Add", "Mul", "Sub") and d.chance(0.15):  # A constant that stays in float.
        return d.rounded(d.node(operator, x, _normal(d, *d.broadcasting(x.shape))), _FIXED_POINT)
    error = {"Add": FLOAT_ERROR, "Sub": FLOAT_ERROR, "Mul": _TWO_ROUNDINGS}.get(operator, EXACT)
    return d.rounded(d.node(operator, *_operands(d, x)), error)


def divide(d, x):
    if d.chance(0.3):
        divisor = d.node("Add", d.node("Abs", d.fresh(d.broadcasting(x.shape))), 0.5)
        return d.rounded(d.node("Div", x, divisor), control.ISLAND_ERROR)
    return d.rounded(d.node("Div", x, np.float32(d.rng.uniform(0.5, 2, d.broadcasting(x.shape)))), _FIXED_POINT)


def prelu(d, x):
    return d.rounded(d.node("PRelu", x, d.constant(_normal(d, *d.broadcasting(x.shape)) / 2)), _TWO_ROUNDINGS)


def where(operator, d, x):
    return d.node("Where", d.node(operator, *_operands(d, x)), x, d.node("Neg", x))


def function(operator, d, x):
    if operator in ("Log", "Pow", "Reciprocal", "Sqrt"):
        x = d.node("Add", d.node("Abs", x), 0.5)
    limits = [d.rng.uniform(-2, 0) if d.chance(0.8) else None, d.rng.uniform(0.5, 6)]
    operands = {"Clip": limits, "Pow": [d.choice([2.0, 0.5, -1.3])]}.get(operator, [])
    attributes = {"approximate": d.choice(["none", "tanh"])} if operator == "Gelu" else {}
    if "alpha" in onnx.defs.get_schema(operator).attributes and d.chance(0.6):
        attributes["alpha"] = d.rng.uniform(0.1, 1.2)
    y = d.node(operator, x, *operands, **attributes)
    if d.form == "QDQ" and operator in ("HardSigmoid", "Sigmoid") and d.chance(0.5):
        y = d.node("Mul", x, y)
    return d.rounded(y, grid=x.grid if operator in ("Clip", "Relu") and d.chance(0.7) else None)


def narrowing_relu(d, x):
    x = d.rounded(d.node("Identity", x), FLOAT_ERROR, _grid(d, x, "int16"))
    y = d.node("Relu", x)
    return d.rounded(y, FLOAT_ERROR, _grid(d, y, "int8"))


def _grid(d, x, dtype):
    scale, zero_point = d.fitted(d.values[x], dtype)
    return np.float32(scale), np.array(zero_point, dtype)


def cast(d, x):
    require(x.integers)
    return d.rounded(d.node("Cast", x.integers, to=onnx.TensorProto.FLOAT))


def normalization(operator, d, x):
    x = d.of_rank(x, 3, 4)
    size = x.shape[-1 if operator == "LayerNormalization" else 1]
    require(d.is_float or d.values[x].std(axis=-1).min() > 0.05 * np.abs(d.values[x]).max())
    return d.rounded(d.node(operator, x, _normal(d, size), _normal(d, size)), control.ISLAND_ERROR)


def pad(d, x):
    amounts = d.margins(len(x.shape), (2, 3))
    mode = d.choice(["edge", "reflect", *["wrap"] * (d.opset >= 19)]) if d.chance(0.25) else "constant"
    require(mode in ("constant", "edge") or (amounts.max(axis=1) < x.shape).all())
    if mode != "constant":
        return d.moved("Pad", x, amounts.T.ravel(), mode=mode)
    if d.chance(0.15):
        axis = d.axis(len(x.shape))
        amounts[axis, 0] = -d.number(0, x.shape[axis] - 1)
    y = d.node("Pad", x, amounts.T.ravel(), *([d.rng.normal()] if d.chance(0.3) else []))
    return d.rounded(y, grid=x.grid if d.chance(0.8) else None)


def concat(d, x):
    axis, parts = d.axis(len(x.shape)), [x]
    for _ in range(d.number(1, 2)):
        shape = list(x.shape)
        shape[axis] = d.choice([shape[axis], d.number(1, shape[axis])])
        if (earlier := [y for y in d.operands() if y.shape == tuple(shape)]) and d.chance(0.7):
            parts.append(d.choice(earlier))
        else:
            parts.append(d.constant(_normal(d, *shape)) if d.chance(0.4) else d.fresh(shape))
    return d.rounded(d.node("Concat", *(parts[at] for at in d.rng.permutation(len(parts))), axis=axis))


def split(d, x):
    axis = d.axis(len(x.shape))
    sizes = d.parts(x.shape[axis])
    return d.moved("Split", x, sizes, axis=axis, outputs=len(sizes))[d.chance(0.3) :]


def slice_(d, x):
    axes, far = sorted({d.number(0, len(x.shape) - 1) for _ in range(2)}), 2**40
    spans = [d.span(x.shape[axis]) for axis in axes]
    starts = [(0 if span.step > 0 else -1) if span.start is None else span.start for span in spans]
    ends = [far * np.sign(span.step) if span.stop is None else span.stop for span in spans]
    return d.moved("Slice", x, starts, ends, axes, [span.step for span in spans])


def _indices(d, x, indices, lengths):
    """Constant indices, or the same moved round their axes by a number that changes from run to run."""
    if d.chance(0.5):
        return indices - lengths * d.rng.integers(0, 2, indices.shape)
    shift = d.node("ArgMax", d.node("Reshape", x, [-1]), keepdims=0)
    return d.node("Sub", d.node("Mod", d.node("Add", shift, indices), lengths), lengths * d.number(0, 1))


def gather(d, x):
    axis = d.axis(len(x.shape))
    indices = d.rng.integers(0, x.shape[axis], d.choice([(), (1,), (3,), (5,), (2, 2), (40,)]))
    return d.moved("Gather", x, _indices(d, x, indices, x.shape[axis]), axis=axis)


def indexed(operator, d, x):
    """A gather or a scatter of single elements, or of slices. The indices are distinct, and are often a block."""
    is_block, attributes = d.chance(0.5), {}
    if operator.endswith("ND"):
        lengths = np.array(x.shape[: d.number(1, len(x.shape))])
        sides = [np.arange(n)[d.number(0, n - 1) :] if is_block else d.rng.permutation(n)[:3] for n in lengths]
        indices = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1)
        shape = indices.shape[:-1] + x.shape[len(lengths) :]
    else:
        axis = attributes["axis"] = d.axis(len(x.shape))
        lengths, places = x.shape[axis], np.indices(x.shape)[axis]
        places = places if is_block else d.rng.permuted(places, axis=axis)
        indices = places.take(range(d.number(0, lengths - 1), lengths), axis)
        shape = indices.shape
    indices = _indices(d, x, indices, lengths)
    if operator.startswith("Gather"):
        return d.moved(operator, x, indices, **attributes)
    if d.opset >= 18 and d.chance(0.3):
        attributes["reduction"] = d.choice(["add", "max", "min", "mul"])
    updates = d.fresh(shape) if d.chance(0.7) else d.constant(_normal(d, *shape))
    error = control.ISLAND_ERROR if "reduction" in attributes else EXACT
    return d.rounded(d.node(operator, x, indices, updates, **attributes), error)


def transpose(d, x):
    return d.moved("Transpose", x, perm=d.rng.permutation(len(x.shape)).tolist())


def reshape(d, x):
    if d.chance(0.6):
        return d.reshaped(x, d.factors(math.prod(x.shape), d.number(1, 4)))
    batch = d.node("Gather", d.node("Shape", x), [0])  # As PyTorch writes `x.view(x.size(0), -1)`.
    return d.reshaped(x, d.node("Concat", batch, [-1], axis=0))


def flatten(d, x):
    return d.moved("Flatten", x, axis=d.axis(len(x.shape)))


def squeeze(d, x):
    return d.moved("Squeeze", x, [d.choice(axis for axis, size in enumerate(x.shape) if size == 1)])


def unsqueeze(d, x):
    x = d.of_rank(x, 1, 2, 3)
    return d.moved("Unsqueeze", x, [d.axis(len(x.shape) + 1)])


def unchanged(operator, d, x):
    return d.moved(operator, x)


def shuffle_blocks(operator, d, x):
    require(math.prod(x.shape) % 4 == 0)
    batch, depth, height, width = d.factors(math.prod(x.shape) // 4, 4)
    if operator == "SpaceToDepth":
        return d.moved(operator, d.reshaped(x, (batch, depth, 2 * height, 2 * width)), blocksize=2)
    return d.moved(
        operator, d.reshaped(x, (batch, 4 * depth, height, width)), blocksize=2, mode=d.choice(["CRD", "DCR"])
    )


def resize(d, x):
    x, modes = d.of_rank(x, 4), ["align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"]
    if d.chance(0.5):
        operands = [None, None, [*x.shape[:2], d.number(1, 13), d.number(1, 13)]]
    else:
        operands = [None, np.float32([1, 1, *d.pair(3, 1)])]
    attributes = {"coordinate_transformation_mode": d.choice(modes)}
    if d.chance(0.5):
        rounding = d.choice(["ceil", "floor", "round_prefer_ceil", "round_prefer_floor"])
        return d.moved("Resize", x, *operands, nearest_mode=rounding, **attributes)
    # A position is in 1,024ths of a pixel along each axis, and neighbours are up to a whole range apart.
    error = Error(2 * 255 / 2048, 2 * 65535 / 2048)
    return d.rounded(d.node("Resize", x, *operands, mode="linear", **attributes), error, x.grid)


def tile(d, x):
    return d.moved("Tile", x, [d.choice([1, 1, 2, 3]) for _ in x.shape])


def expand(d, x):
    return d.moved("Expand", x, [d.number(1, 3) if size == 1 else 1 for size in x.shape])


def fourier(operator, d, x):
    if operator == "STFT":
        x, size = d.reshaped(x, (*d.factors(math.prod(x.shape), 2), 1)), d.number(2, 20)
        require(x.shape[1] >= size)
        window = [_normal(d, size)] if d.chance(0.7) else [None, size]
        return d.node("STFT", x, d.number(size // 2, size + 1), *window, onesided=d.number(0, 1))
    is_complex, x = d.chance(0.4), d.of_rank(x, 2, 3)
    require(not is_complex or x.shape[-1] % 2 == 0)
    x = d.reshaped(x, (*x.shape[:-1], x.shape[-1] // (1 + is_complex), 1 + is_complex))
    axis = d.number(1, len(x.shape) - 2)
    require(x.shape[axis] < 50)
    kind = {"inverse": d.number(0, 1)} if is_complex else {"onesided": d.number(0, 1)}
    length = x.shape[axis] + d.number(1, 5) if d.chance(0.4) else None
    return d.node("DFT", x, length, axis, **kind) if d.opset >= 20 else d.node("DFT", x, length, axis=axis, **kind)


def _each(make, kinds, *operators, weight=1):
    return {operator: Maker(partial(make, operator), kinds, weight) for operator in operators}


_FUNCTIONS = (
    *("Abs", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log"),
    *("Mish", "Neg", "Pow", "Reciprocal", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt"),
    *("Tanh", "ThresholdedRelu"),
)
_ANY_FORM = {
    "Conv": Maker(conv, "filter", 8),
    "ConvTranspose": Maker(conv_transpose, "filter"),
    "Gemm": Maker(gemm, "filter"),
    "MatMul": Maker(matmul, "filter"),
    **_each(pool, "reduce pool", "AveragePool"),
    **_each(pool, "reduce pool", "MaxPool", weight=2),
    **_each(global_pool, "reduce", "GlobalAveragePool", "GlobalMaxPool", weight=0.5),
    **_each(reduce, "reduce", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", weight=0.5),
    **_each(position, "last", "ArgMax", "ArgMin"),
    "Softmax": Maker(softmax, "reduce"),
    **_each(along_an_axis, "last", "LogSoftmax"),
    **_each(binary, "element", "Add", weight=14),
    **_each(binary, "element", "Max", "Min", "Mul", "Sub", weight=1.5),
    "BatchNormalization": Maker(batch_norm, "element", 2),
    "Div": Maker(divide, "element"),
    "PRelu": Maker(prelu, "element"),
    **_each(function, "element", "Clip", "Relu", weight=3),
    **_each(function, "element", *_FUNCTIONS, weight=0.2),
    "Concat": Maker(concat, "move", 3),
    "Flatten": Maker(flatten, "move", 0.5),
    "Gather": Maker(gather, "move"),
    "Pad": Maker(pad, "move pad", 5),
    "Reshape": Maker(reshape, "move"),
    "Resize": Maker(resize, "move", 2),
    "Slice": Maker(slice_, "move"),
    "Split": Maker(split, "move"),
    "Squeeze": Maker(squeeze, "move", 0.3),
    "Transpose": Maker(transpose, "move", 2),
    "Unsqueeze": Maker(unsqueeze, "move", 0.3),
    **_each(shuffle_blocks, "move", "DepthToSpace", "SpaceToDepth", weight=0.5),
    **_each(unchanged, "move", "Dropout", "Identity", weight=0.2),
    "Expand": Maker(expand, "move", 0.5),
    "Tile": Maker(tile, "move", 0.5),
    **_each(indexed, "move", "GatherElements", "GatherND", "ScatterElements", "ScatterND", weight=0.5),
    **_each(normalization, "reduce", "InstanceNormalization", "LayerNormalization", weight=0.5),
    **_each(control.recurrent, "filter", "GRU", "LSTM", "RNN", weight=0.2),
    "If": Maker(control.branch, "filter", 0.5),
    "Loop": Maker(control.loop, "filter", 0.5),
    "Scan": Maker(control.scan, "filter"),
    "TreeEnsembleRegressor": Maker(control.trees, "reduce", 0.5),
}
_QUANTISED = {
    **_ANY_FORM,
    "Cast": Maker(cast, "element", 0.2),
    **_each(function, "element", "Celu", "Swish", weight=0.2),
}
_WITH_QLINEAR_FORM = ("Gemm", "GlobalAveragePool", "LeakyRelu", "MatMul", "Mul", "ReduceMean", "Sigmoid", "Softmax")
MAKERS = {
    "QDQ": _QUANTISED,
    "mixed QDQ": {**_QUANTISED, "narrowing Relu": Maker(narrowing_relu, "element", 3)},
    "QOperator": {
        name: _QUANTISED[name]
        for name in (
            *_WITH_QLINEAR_FORM,
            "Add",
            "AveragePool",
            "Concat",
            "Conv",
            "MaxPool",
            "Pad",
            "Reshape",
            "Transpose",
        )
    },
    "float32": {
        **_ANY_FORM,
        **_each(fourier, "filter", "DFT", "STFT", weight=0.5),
        **_each(binary, "element", "Mean", "Sum", weight=0.3),
        **_each(where, "element", "Greater", "Less", weight=0.3),
        **_each(
            reduce, "reduce", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceProd", "ReduceSumSquare", weight=0.2
        ),
    },
}

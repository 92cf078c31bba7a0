"""Build small .tflite files for tests.

`random_layer(kind, seed)` gives the bytes of a one-layer int8 model of an odd shape, for each kind in `LAYER_KINDS`.
`Net` builds anything else. tests/tflite_layers.py has more kinds.
"""

import math
from dataclasses import dataclass, replace

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
BYTES = ("int8", "uint8")
QUANTISED = (*BYTES, "int16")
# Give each of these fields a Net and a list of its outputs.
_BODIES = {f"{role}SubgraphIndex" for role in ("Cond", "Body", "Then", "Else")}


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    dtype: str
    shape: tuple
    scales: tuple
    zero_points: tuple
    axis: int
    data: np.ndarray | None
    variable: bool
    free: bool = False


class Net:
    """A model under construction. A layer is int8, uint8, int16 or float32, as its input is."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.tensors, self.nodes, self.inputs = [], [], []
        self.setup = None  # Another Net, which CALL_ONCE may run as subgraph 1.

    def tensor(self, shape, dtype="int8", scale=None, zero_point=None, *, name=None, data=None, axis=0, variable=False):
        """A quantised tensor gets a random scale and zero point, unless they are given. For int16 the latter is 0."""
        if dtype == "int16" and scale is None:
            scale = self.rng.uniform(0.01, 0.1) / 256
        if dtype in BYTES:
            limits = np.iinfo(dtype)
            scale = self.rng.uniform(0.01, 0.1) if scale is None else scale
            zero_point = self.rng.integers(limits.min, limits.max, endpoint=True) if zero_point is None else zero_point
        scales = () if scale is None else tuple(np.float32(scale).ravel().tolist())
        index = len(self.tensors)
        name = f"t{index}" if name is None else name
        zero_points = (int(zero_point or 0),) * len(scales)
        self.tensors.append(Tensor(index, name, dtype, tuple(shape), scales, zero_points, axis, data, variable))
        return self.tensors[-1]

    def input(self, *arguments, **keywords):
        self.inputs.append(self.tensor(*arguments, **keywords))
        return self.inputs[-1]

    def leave_free(self, *tensors):
        """Write these as the converter writes a shape that it does not know: all ones, with a signature of -1."""
        for tensor in tensors:
            self.tensors[tensor.index] = replace(tensor, shape=(1,) * len(tensor.shape), free=True)

    def constant(self, data, *arguments, **keywords):
        return self.tensor(data.shape, data.dtype.name, *arguments, data=data, **keywords)

    def node(self, operator, inputs, output, options=None, **fields):
        """`options` names a table of the schema, and `fields` its accessors. `output` may be a list.

        An unknown operator is a custom one, and its `fields` become a FlexBuffers map.
        """
        self.nodes.append((operator, inputs, output if isinstance(output, list) else [output], options, fields))
        return output

    def conv(self, x, channels, size=(3, 3), *, groups=1, **keywords):
        shape = (channels, *size, x.shape[3] // groups)
        return self._convolution("CONV_2D", "Conv2DOptions", x, shape, 0, {}, **keywords)

    def depthwise(self, x, multiplier=1, size=(3, 3), **keywords):
        shape, fields = (1, *size, x.shape[3] * multiplier), {"DepthMultiplier": multiplier}
        return self._convolution("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", x, shape, 3, fields, **keywords)

    def dense(self, x, channels, *, activation="NONE", **keywords):
        inputs, y = self._filters(x, (channels, x.shape[-1]), 0, (*x.shape[:-1], channels), **keywords)
        return self.node("FULLY_CONNECTED", inputs, y, "FullyConnectedOptions", KeepNumDims=True, **_fused(activation))

    def pool(self, kind, x, size=(2, 2), *, stride=(2, 2), padding="SAME", activation="NONE"):
        y = self.like(x, (*_slide(x, size, stride, (1, 1), padding), x.shape[3]))
        fields = {"FilterHeight": size[0], "FilterWidth": size[1], **_sliding(stride, padding), **_fused(activation)}
        return self.node(f"{kind}_POOL_2D", [x], y, "Pool2DOptions", **fields)

    def add(self, a, b, *, activation="NONE", **output):
        y = self.tensor(np.broadcast_shapes(a.shape, b.shape), a.dtype, **output)
        return self.node("ADD", [a, b], y, "AddOptions", **_fused(activation))

    def multiply(self, a, b, *, activation="NONE", **output):
        y = self.tensor(np.broadcast_shapes(a.shape, b.shape), a.dtype, **output)
        return self.node("MUL", [a, b], y, "MulOptions", **_fused(activation))

    def softmax(self, x, beta=1.0):
        units = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}.get(x.dtype, ())
        return self.node("SOFTMAX", [x], self.tensor(x.shape, x.dtype, *units), "SoftmaxOptions", Beta=beta)

    def transpose_conv(self, x, channels, size, result, *, stride, padding="SAME", activation="NONE", **keywords):
        """`result` is the output's height and width."""
        shape = (x.shape[0], *result, channels)
        (_, weights, *bias), y = self._filters(x, (channels, *size, x.shape[3]), 0, shape, **keywords)
        inputs, fields = [self.integers(shape), weights, x, *bias], _sliding(stride, padding) | _fused(activation)
        return self.node("TRANSPOSE_CONV", inputs, y, "TransposeConvOptions", **fields)

    def lstm(self, x, units, *, time_major=False, clip=0.0, cell_scale=2**-11, gain=1.0, activation="TANH"):
        """With a `gain` of 1, few gates saturate."""
        rng, batch = self.rng, x.shape[1 if time_major else 0]
        scale, zero_point, fine = rng.uniform(0.004, 0.008), rng.integers(-20, 20), 256 if x.dtype == "int16" else 1
        hidden = self.tensor((batch, units), x.dtype, scale / fine, zero_point * (fine == 1), variable=True)
        cell = self.tensor((batch, units), "int16", cell_scale, variable=True)

        def weights(source):
            depth = source.shape[-1]
            scale = gain * rng.uniform(1, 2) / (74 * 74 * fine * source.scales[0] * math.sqrt(depth))
            return self.constant(rng.integers(-127, 128, (units, depth), np.int8), scale, 0)

        gates = [weights(source) for source in (x, hidden) for _ in range(4)]
        steps = [gate.scales[0] * x.scales[0] for gate in gates[:4]]
        sum_type = np.int64 if x.dtype == "int16" else np.int32
        biases = [self.constant(sum_type(gain * rng.normal(0.5, 1, units) / step), step) for step in steps]
        inputs = [x, *gates, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
        fields = {"TimeMajor": time_major, "CellClip": clip, **_fused(activation)}
        y = self.like(hidden, (*x.shape[:2], units))
        return self.node("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, "UnidirectionalSequenceLSTMOptions", **fields)

    def svdf(self, x, units, rank, length, memory="int16", activation="RELU"):
        """`memory` is the dtype of the state and of the weights over time, if x is int8."""
        rng, (batch, depth), count = self.rng, x.shape, units * rank
        if x.dtype == "float32":
            shapes = (count, depth), (count, length), (units,)
            weights = [self.constant(np.float32(rng.normal(size=shape) / math.sqrt(shape[-1]))) for shape in shapes]
            state, y = self.like(x, (batch, count * length), variable=True), self.like(x, (batch, units))
        else:
            most = 127 if memory == "int8" else 3000
            first = self.constant(rng.integers(-127, 128, (count, depth), np.int8), rng.uniform(0.002, 0.01), 0)
            second = self.constant(rng.integers(-most, most, (count, length), memory), rng.uniform(0.5, 1) / most, 0)
            scale = x.scales[0] * first.scales[0] * math.sqrt(depth) * 20_000 / most
            state = self.tensor((batch, count * length), memory, scale, 0, variable=True)
            bias = self.constant(rng.integers(-9 * most, 9 * most, units, np.int32), scale * second.scales[0])
            y = self.tensor(
                (batch, units), "int8", scale * most * math.sqrt(rank * length) / 300, rng.integers(-50, 50)
            )
            weights = [first, second, bias]
        return self.node("SVDF", [x, *weights, state], y, "SVDFOptions", Rank=rank, **_fused(activation))

    def detect(self, offsets, scores, *, classes=None, most=5, rows_each=1, **options):
        """TFLite_Detection_PostProcess with random anchors. `options` override its others."""
        boxes, rows = offsets.shape[1], most * rows_each
        anchors = np.float32(np.hstack([self.rng.uniform(0, 1, (boxes, 2)), self.rng.uniform(0.2, 0.6, (boxes, 2))]))
        if offsets.dtype == "uint8":
            anchors = self.constant(np.uint8(anchors * 255), 1 / 255, 0)
        else:
            anchors = self.constant(anchors)
        outputs = [self.tensor(shape, "float32") for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]
        fields = {
            "max_detections": most,
            "max_classes_per_detection": rows_each,
            "num_classes": classes or scores.shape[2],
            "nms_score_threshold": 0.1,
            "nms_iou_threshold": 0.3,
            **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0},
        }
        return self.node("TFLite_Detection_PostProcess", [offsets, scores, anchors], outputs, **fields | options)

    def blocks(self, operator, x, block, margins):
        """SPACE_TO_BATCH_ND or BATCH_TO_SPACE_ND."""
        along, count = zip(x.shape[1:-1], block, map(sum, margins), strict=True), math.prod(block)
        if operator == "SPACE_TO_BATCH_ND":
            shape = (x.shape[0] * count, *((size + margin) // step for size, step, margin in along))
        else:
            shape = (x.shape[0] // count, *(size * step - margin for size, step, margin in along))
        inputs = [x, self.integers(block), self.integers(margins)]
        return self.node(operator, inputs, self.like(x, (*shape, x.shape[-1])))

    def variable(self, name, first=None, like=None):
        """The handle of a resource variable. CALL_ONCE sets it to `first`, in the units of `like`."""
        if first is not None:
            if self.setup is None:
                self.setup = Net()
                self.nodes.insert(0, ("CALL_ONCE", [], [], "CallOnceOptions", {"InitSubgraphIndex": 1}))
            self.setup.assign(self.setup.variable(name), self.setup.like(like, first.shape, data=first))
        return self.node(
            "VAR_HANDLE", [], self.tensor((), "resource"), "VarHandleOptions", Container="", SharedName=name
        )

    def read(self, variable, like, shape=None):
        return self.node("READ_VARIABLE", [variable], self.like(like, shape))

    def assign(self, variable, x):
        self.node("ASSIGN_VARIABLE", [variable, x], [])

    def concatenate(self, parts, axis):
        shape = np.concatenate([np.empty(part.shape) for part in parts], axis).shape
        return self.node("CONCATENATION", parts, self.like(parts[0], shape), "ConcatenationOptions", Axis=axis)

    def subscript(self, x, *index):
        """A STRIDED_SLICE that does what NumPy does with the same index."""

        def mask(test):
            return sum(1 << at for at, item in enumerate(index) if test(item))

        spans = [item if isinstance(item, slice) else slice(item if isinstance(item, int) else 0, 0) for item in index]
        bounds = zip(*((span.start or 0, span.stop or 0, span.step or 1) for span in spans), strict=True)
        return self.node(
            "STRIDED_SLICE",
            [x, *map(self.integers, bounds)],
            self.like(x, np.empty(x.shape)[index].shape),
            "StridedSliceOptions",
            BeginMask=mask(lambda item: isinstance(item, slice) and item.start is None),
            EndMask=mask(lambda item: isinstance(item, slice) and item.stop is None),
            EllipsisMask=mask(lambda item: item is ...),
            NewAxisMask=mask(lambda item: item is None),
            ShrinkAxisMask=mask(lambda item: isinstance(item, int)),
        )

    def integers(self, values):
        return self.constant(np.array(values, np.int32))

    def reshape(self, x, shape):
        return self.node("RESHAPE", [x, self.constant(np.int32(shape))], self.like(x, shape))

    def quantize(self, x, dtype="int8", scale=None, zero_point=None):
        return self.node("QUANTIZE", [x], self.tensor(x.shape, dtype, scale, zero_point))

    def dequantize(self, x):
        return self.node("DEQUANTIZE", [x], self.tensor(x.shape, "float32"))

    def like(self, x, shape=None, **keywords):
        return self.tensor(x.shape if shape is None else shape, x.dtype, *x.scales, *x.zero_points, **keywords)

    def _convolution(
        self, operator, options, x, shape, axis, fields, *,
        stride=(1, 1), dilation=(1, 1), padding="SAME", activation="NONE", **keywords,
    ):  # fmt: skip
        result = (*_slide(x, shape[1:3], stride, dilation, padding), shape[axis])
        inputs, y = self._filters(x, shape, axis, result, **keywords)
        fields |= {"DilationHFactor": dilation[0], "DilationWFactor": dilation[1]}
        return self.node(operator, inputs, y, options, **fields, **_sliding(stride, padding), **_fused(activation))

    def _filters(
        self, x, shape, axis, result, *,
        bias=True, per_channel=True, factors=None, weights=None, name=None, dtype=None, bias_dtype=None,
    ):  # fmt: skip
        """Random weights, scaled so that few outputs saturate. `factors` sets the scale from sum to output instead.

        `dtype` is that of the output. An int16 input gets int8 weights and, by default, an int64 bias.
        """
        rng, channels = self.rng, shape[axis]
        taps = math.prod(shape) // channels
        if x.dtype == "float32":
            filters = self.constant(np.float32(rng.normal(size=shape) / math.sqrt(taps)), name=name)
            offsets = [self.constant(np.float32(rng.normal(size=channels)), name=name)] if bias else []
            # A bias that is left out may be listed as -1, but that crashes TFLite Micro's depthwise kernel.
            return [x, filters, *(offsets or ([None] if axis == 0 else []))], self.tensor(result, "float32", name=name)

        if weights is None:
            weights = rng.integers(-128, 128, shape)
        unsigned = x.dtype == "uint8"  # Such weights have one scale, and a zero point.
        dtype, wide = dtype or x.dtype, x.dtype == "int16"
        if factors is None:
            factors = rng.uniform(0.3, 1.5, channels if per_channel and not unsigned else 1) / (150 * math.sqrt(taps))
            factors *= 256.0 ** ((dtype == "int16") - wide)
        zero_point = rng.choice([-128, rng.integers(-60, 60)], p=[0.2, 0.8]) + 128 * unsigned
        y = self.tensor(result, dtype, zero_point=0 if dtype == "int16" else zero_point, name=name)
        scales = np.array(factors) * y.scales[0] / x.scales[0]
        stored = (np.reshape(weights, shape) + 128 * unsigned).astype("uint8" if unsigned else "int8")
        inputs = [x, self.constant(stored, scales, rng.integers(110, 146) if unsigned else 0, axis=axis)]
        if bias is not False or unsigned:  # LiteRT's uint8 convolutions need one.
            offsets = rng.integers(-3000, 3000, channels) * (251 if wide else 1) if isinstance(bias, bool) else bias
            offsets = np.array(offsets, bias_dtype or ("int64" if wide else "int32"))
            inputs.append(self.constant(offsets, scales * x.scales[0]))
        return inputs, y

    def build(self, *outputs):
        """The bytes of the file. Its outputs are by default those of the last layer."""
        return _Writer().model(self, outputs or self.nodes[-1][2])

    def save(self, folder, *outputs):
        path = folder / "model.tflite"
        path.write_bytes(self.build(*outputs))
        return path


def _fused(activation):
    return {"FusedActivationFunction": getattr(tflite.ActivationFunctionType, activation)}


def _sliding(stride, padding):
    return {"StrideH": stride[0], "StrideW": stride[1], "Padding": getattr(tflite.Padding, padding)}


def _slide(x, size, stride, dilation, padding):
    lost = [0 if padding == "SAME" else (size[axis] - 1) * dilation[axis] for axis in (0, 1)]
    return (x.shape[0], *(math.ceil((x.shape[1 + axis] - lost[axis]) / stride[axis]) for axis in (0, 1)))


class _Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder()
        self.buffers, self.operators = [self.buffer(None)], []

    def table(self, kind, **fields):
        fields = {name: self.builder.CreateString(v) if isinstance(v, str) else v for name, v in fields.items()}
        fields = {name: self.numbers(v, v.dtype) if isinstance(v, np.ndarray) else v for name, v in fields.items()}
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(self.builder, value)
        return getattr(tflite, f"{kind}End")(self.builder)

    def numbers(self, values, dtype):
        return self.builder.CreateNumpyVector(np.array(values, dtype))

    def indices(self, tensors):
        return self.numbers([-1 if tensor is None else tensor.index for tensor in tensors], np.int32)

    def tables(self, offsets):
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def buffer(self, data):
        if data is None:
            return self.table("Buffer")
        self.builder.Prep(16, data.nbytes)
        return self.table("Buffer", Data=self.builder.CreateByteVector(data.tobytes()))

    def tensor(self, tensor):
        fields = {}
        self.buffers.append(self.buffer(tensor.data))
        if tensor.free:
            fields["ShapeSignature"] = self.numbers([-1] * len(tensor.shape), np.int32)
        if tensor.scales:
            fields["Quantization"] = self.table(
                "QuantizationParameters",
                Scale=self.numbers(tensor.scales, np.float32),
                ZeroPoint=self.numbers(tensor.zero_points, np.int64),
                QuantizedDimension=tensor.axis,
            )
        return self.table(
            "Tensor",
            Shape=self.numbers(tensor.shape, np.int32),
            Type=getattr(tflite.TensorType, tensor.dtype.upper()),
            Buffer=len(self.buffers) - 1,
            Name=tensor.name,
            IsVariable=tensor.variable,
            **fields,
        )

    def code(self, operator):
        number = getattr(tflite.BuiltinOperator, operator, tflite.BuiltinOperator.CUSTOM)
        custom = {"CustomCode": operator} if number == tflite.BuiltinOperator.CUSTOM else {}
        custom |= {"Version": 2} if operator == "BROADCAST_TO" else {}  # LiteRT has no version 1.
        return self.table("OperatorCode", BuiltinCode=number, DeprecatedBuiltinCode=min(number, 127), **custom)

    def node(self, operator, inputs, outputs, options, fields):
        self.operators.append(operator)
        extra = {"OpcodeIndex": len(self.operators) - 1}
        fields = {name: self.body(*value) if name in _BODIES else value for name, value in fields.items()}
        if options:
            extra["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, options)
            extra["BuiltinOptions"] = self.table(options, **fields)
        elif fields:
            extra["CustomOptions"] = self.builder.CreateByteVector(bytes(flexbuffers.Dumps(fields)))
        return self.table("Operator", Inputs=self.indices(inputs), Outputs=self.indices(outputs), **extra)

    def graph(self, net, outputs):
        return self.table(
            "SubGraph",
            Tensors=self.tables([self.tensor(tensor) for tensor in net.tensors]),
            Inputs=self.indices(net.inputs),
            Outputs=self.indices(outputs),
            Operators=self.tables([self.node(*node) for node in net.nodes]),
        )

    def body(self, net, outputs):
        self.graphs.append(self.graph(net, outputs))
        return len(self.graphs)

    def model(self, net, outputs):
        self.graphs = [self.graph(net.setup, [])] if net.setup else []
        main = self.graph(net, outputs)
        graphs = self.tables([main, *self.graphs])
        codes, buffers = self.tables([self.code(operator) for operator in self.operators]), self.tables(self.buffers)
        root = self.table("Model", Version=3, OperatorCodes=codes, Subgraphs=graphs, Buffers=buffers)
        self.builder.Finish(root, b"TFL3")
        return bytes(self.builder.Output())


LAYER_KINDS = ("conv", "pointwise", "grouped", "depthwise", "dense", "add", "average_pool", "max_pool", "softmax")


def random_layer(kind, seed, dtype="int8"):
    """The bytes of a one-layer model."""
    net = Net()
    return net.build(add_random_layer(net, kind, seed, dtype))


def add_random_layer(net, kind, seed, dtype):
    """Add new inputs and one layer, and return its output. Any four seeds in a row cover the fused activations."""
    net.rng = np.random.default_rng([LAYER_KINDS.index(kind), seed])
    rng, activation = net.rng, ACTIVATIONS[seed % len(ACTIVATIONS)]

    def number(low, high):
        return int(rng.integers(low, high, endpoint=True))

    def pair(high):
        return number(1, high), number(1, high)

    size, dilation = pair(4), pair(1 if kind.endswith("pool") or number(0, 1) else 3)
    sliding = {"stride": pair(3), "padding": rng.choice(["SAME", "SAME", "VALID"]), "activation": activation}
    least = [1 if sliding["padding"] == "SAME" else (size[axis] - 1) * dilation[axis] + 1 for axis in (0, 1)]
    image = (number(1, 2), least[0] + number(0, 8), least[1] + number(0, 14))
    filters = {"per_channel": number(0, 2) > 0, "bias": number(0, 3) > 0}

    if kind in ("conv", "grouped"):
        groups = number(2, 3) if kind == "grouped" else 1
        x = net.input((*image, groups * number(1, 9)), dtype)
        net.conv(x, groups * number(1, 13), size, groups=groups, dilation=dilation, **sliding, **filters)
    elif kind == "pointwise":
        net.conv(net.input((*image, number(1, 33)), dtype), number(1, 19), (1, 1), activation=activation, **filters)
    elif kind == "depthwise":
        x = net.input((*image, number(1, 7)), dtype)
        net.depthwise(x, number(1, 3), size, dilation=dilation, **sliding, **filters)
    elif kind == "dense":
        x = net.input((*pair(3)[: number(1, 2)], number(1, 150)), dtype)
        net.dense(x, number(1, 23), activation=activation, **filters)
    elif kind == "add":
        shape = (*image, number(1, 5))
        shapes = [[n if number(0, 3) else 1 for n in shape[start:]] for start in (0, number(0, 3))]
        a = net.input(shapes[0], dtype)
        if number(0, 1):
            b = net.input(shapes[1], dtype)
        else:
            most = 2**15 if dtype == "int16" else 128
            b = net.constant((rng.uniform(-most, most, shapes[1]) + 128 * (dtype == "uint8")).astype(dtype))
        net.add(a, b, activation=activation)
    elif kind == "softmax":
        scale, beta = (10 ** rng.uniform(-3, 0), rng.uniform(0.5, 2)) if dtype in QUANTISED else (None, 1.0)
        scale = scale / 256 if dtype == "int16" else scale
        net.softmax(net.input((number(1, 20), number(1, 40)), dtype, scale), beta)
    else:
        net.pool(kind.removesuffix("_pool").upper(), net.input((*image, number(1, 5)), dtype), size, **sliding)
    return net.nodes[-1][2][0]

"""Seeded models of many short, separate chains of layers: the shapes that bands, tiles and fusion must get right."""

import numpy as np

from build_rules.compiler.frontends.load import load_graph
from build_rules.compiler.plan.schedules import tunables
from tests.tflite_models import ACTIVATIONS, Net


class DynamicRangeNet(Net):
    """Its float layers have int8 weights, unless `expanded`. They then have the floats that those stand for."""

    def __init__(self, seed=0, expanded=False):
        super().__init__(seed)
        self.expanded = expanded

    def _filters(self, x, shape, axis, result, *, per_channel=True, **keywords):
        (_, floats, *bias), y = super()._filters(x, shape, axis, result, **keywords)
        others = tuple(set(range(len(shape))) - {axis}) if per_channel else None
        scales = np.abs(floats.data).max(others, keepdims=True) / np.float32(127)
        stored = np.round(floats.data / scales).astype(np.int8)
        weights = self.constant(stored * scales) if self.expanded else self.constant(stored, scales, 0, axis=axis)
        return [x, weights, *bias], y


class Medley(Net):
    def __init__(self, seed, dtype, **keywords):
        super().__init__(seed, **keywords)
        self.dtype = dtype

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def image(self, depth=None, batch=1):
        depth = depth or self.pick(1, 2, 3, 4, 5, 8, 12)
        return self.input((batch, self.number(3, 12), self.number(3, 13), depth), self.dtype)

    def filters(self):
        return {"activation": self.pick(*ACTIVATIONS), "per_channel": self.pick(True, True, False)}

    def sliding(self):
        stride = self.pick((1, 1), (1, 1), (2, 2), (1, 2), (3, 1))
        return {"stride": stride, "dilation": self.pick((1, 1), (1, 1), (1, 1), (2, 3)), **self.filters()}

    def size(self):
        return self.pick((3, 3), (3, 3), (1, 1), (5, 5), (2, 4), (1, 3), (4, 1))

    def plain(self):
        return self.conv(self.image(batch=self.pick(1, 1, 2)), self.number(1, 11), self.size(), **self.sliding())

    def grouped(self):
        depth = self.pick(2, 3, 4)
        return self.conv(self.image(2 * depth), 2 * self.pick(1, depth, 5), self.size(), groups=2, **self.sliding())

    def separable(self):
        x = self.depthwise(self.image(batch=self.pick(1, 2)), self.pick(1, 1, 2), self.size(), **self.sliding())
        return self.conv(x, self.number(1, 20), (1, 1), **self.filters())

    def signal(self):
        """One long row or column, or two long rows, which are further apart than a load can reach."""
        length, depth, taps = self.number(300, 600), self.pick(1, 2), self.pick(1, 3, 6)
        shape, size = self.pick(((1, length), (1, taps)), ((length, 1), (taps, 1)), ((2, length), (2, taps)))
        x, stride = self.input((1, *shape, depth), self.dtype), self.pick((1, 1), (2, 2))
        if depth > 1 and self.pick(True, False):
            return self.depthwise(x, 1, size, stride=stride, **self.filters())
        return self.conv(x, self.number(1, 3), size, stride=stride, **self.filters())

    def deep(self):
        x = self.input((1, 2, self.number(2, 5), self.pick(67, 132, 300)), self.dtype)
        return self.conv(x, self.number(1, 5), self.pick((1, 1), (2, 3)), **self.filters())

    def vector(self):
        x = self.input((self.pick(1, 1, 3), self.pick(1, 7, 64, 150)), self.dtype)
        return self.dense(self.dense(x, self.number(3, 21), **self.filters()), self.pick(1, 2), **self.filters())

    def residual(self):
        x = self.image()
        block = self.conv(self.pick(x, self.conv(x, 3)), x.shape[3], self.size(), **self.filters())
        return self.add(*self.pick((block, x), (x, block)), activation=self.pick(*ACTIVATIONS))

    def arithmetic(self):
        a, b = (self.input((1, 9), self.dtype) for _ in range(2))
        difference = self.node("SUB", [a, b], self.like(a), "SubOptions")
        return self.add(self.node("MUL", [difference, a], self.like(a), "MulOptions"), b, activation="RELU_N1_TO_1")

    def padded(self):
        x, frame = self.image(), np.array([[0, 0], *self.rng.integers(0, 4, (2, 2)), [0, 0]])
        wider = self.node("PAD", [x, self.integers(frame)], self.like(x, (x.shape + frame.sum(axis=1)).tolist()))
        y = self.conv(wider, self.number(1, 6), self.pick((3, 3), (1, 1)), stride=self.pick((1, 1), (2, 2)))
        return self.node("HARD_SWISH", [y], self.tensor(y.shape, self.dtype))

    def transposed(self):
        x, stride = self.image(), self.pick((2, 2), (1, 3))
        result = [size * step - self.number(0, step - 1) for size, step in zip(x.shape[1:3], stride, strict=True)]
        return self.transpose_conv(x, self.number(1, 4), self.pick((2, 2), (3, 3), (4, 5)), result, stride=stride)


class _DynamicRangeMedley(Medley, DynamicRangeNet):
    pass


def dynamic_range_medley(seed, expanded=False):
    net = _DynamicRangeMedley(seed, "float32", expanded=expanded)
    return net.build(*(chain() for chain in (net.plain, net.separable, net.deep, net.vector)))


def medley(seed, dtype="int8"):
    """The bytes of a model with an output for each chain."""
    net = Medley(seed, dtype)
    chains = [net.plain, net.separable, net.signal, net.deep, net.vector]
    if dtype == "int8":
        chains += [net.grouped, net.residual, net.padded, net.transposed]
    if dtype == "int16":
        chains += [net.grouped, net.transposed]
    if dtype == "float32":
        chains.append(net.arithmetic)
    return net.build(*(chain() for chain in chains))


def extremes():
    """The bytes of a model with each kind of micro-kernel at each limit of its arithmetic.

    An input that is all one extreme meets a filter that is too. One filter outside the short form of rescaling takes
    its whole layer out of it, so each range of factors has layers of its own.
    """
    net = Net()
    image, vector = (net.input(shape, zero_point=zero) for shape, zero in (((1, 3, 5, 3), 127), ((2, 27), -128)))

    def filters(taps, exponents, most_bias):
        count = len(exponents)
        weights = np.array([[-128] * taps, [127] * taps, net.rng.choice([-128, 127], taps)])[:count]
        bias = np.array([1, -1, net.rng.uniform(-1, 1)])[:count] * most_bias
        return {"factors": 2.0 ** np.array(exponents), "bias": bias, "weights": weights}

    outputs = []
    for exponents, most_bias in (
        ((-13.1, -13.5, -12.2), 0),  # The largest products just fail to saturate the output.
        ((-21.99, -21.9, -21.01), 2**29 - 2**20),  # The largest shift and sum of the short form.
        ((-21.99, -21.9, -21.01), 2**29 + 2**20),  # Too large a sum for it.
        ((-1.01, -2, -1.5), 100),  # Its smallest shift.
        ((-23, -23, -33), 2**22 - 2**16),  # Too large a shift, with sums on both sides of a rounding.
        ((-22.5, -33, -24), 2**30),  # One output whatever the input, as training leaves some filters.
        ((-0.5, 1.9, 0), 100),
    ):
        planes = filters(9, exponents, most_bias)
        outputs += [
            net.conv(image, 3, **filters(27, exponents, most_bias)),
            net.depthwise(image, **planes | {"weights": planes["weights"].T}),
            net.dense(vector, 2, **filters(27, exponents[:2], most_bias)),
        ]
    outputs.append(net.depthwise(image, 1, (5, 5)))  # Too many weights to stay in registers.
    return net.build(*outputs, net.dense(net.input((1, 1001), zero_point=127), 1, **filters(1001, (-18.2,), 0)))


def int16_extremes():
    """The bytes of a model with each kind of micro-kernel on both sides of the limit of 32-bit sums.

    511 weights of -128 just stay within it. As in `extremes`, a few layers have factors and biases at other limits.
    """
    net = Net()

    def filters(taps, exponents=(-17.1, -19.5, -12.2), bias=(0, 0, 12345), **keywords):
        weights = np.array([[-128] * taps, [127] * taps, net.rng.choice([-128, 127], taps)])
        return {"factors": 2.0 ** np.array(exponents), "bias": np.array(bias), "weights": weights, **keywords}

    def depthwise(x, size, *arguments):
        planes = filters(size[0] * size[1], *arguments)
        return net.depthwise(x, 1, size, padding="VALID", **planes | {"weights": planes["weights"].T})

    image, plane = (net.input(shape, "int16") for shape in ((1, 3, 5, 3), (1, 24, 24, 3)))
    outputs = [net.dense(net.input((1, taps), "int16"), 3, **filters(taps)) for taps in (511, 512, 1531)]
    return net.build(
        *outputs,
        net.dense(net.inputs[2], 3, **filters(511, (-17.1, -31.5, -40), (2**31, 2**46, -(2**60)))),
        net.conv(net.input((1, 2, 5, 257), "int16"), 3, (2, 3), **filters(1542, bias=(2**33, -(2**33), 1))),
        depthwise(plane, (23, 23)),
        depthwise(image, (3, 3), (-2.001, -31.9, -14), (5, -(2**46), 2**28)),  # The ends of the short form.
        net.conv(image, 3, (1, 1), **filters(3, (-1.9, 0.5, -8.00001))),  # Beyond it, and the largest mantissa.
        net.conv(image, 3, **filters(27, (-12, -9.5, -1), bias_dtype="int32")),
    )


def dsp_extremes():
    """The bytes of a model on both sides of each limit of the Cortex-M's micro-kernels."""
    net = Net()

    def dense(taps, weight, exponent):
        """Two filters may share halfwords if their weights are above -128, and add up to less than 2^15."""
        weights = np.array([[-1] * taps, [weight] * taps])
        x = net.input((2, taps), zero_point=-128)
        return net.dense(x, 2, factors=2.0 ** np.array([-10, exponent]), bias=np.zeros(2), weights=weights)

    return net.build(
        *(dense(taps, weight, -16.2) for taps in (256, 260) for weight in (127, -127)),
        dense(8, -128, -11.2),
        net.conv(net.input((1, 1, 3, 2102)), 4, (1, 1)),  # The second pixel is out of a load's reach.
        net.conv(net.input((1, 4, 5, 74)), 5, (3, 2), dilation=(1, 3)),  # Three loops, and a prime number of pairs.
        net.depthwise(net.input((1, 3, 2100, 2)), 1, (3, 2), stride=(1, 3)),
        net.depthwise(net.input((1, 6, 9, 2)), 2, (2, 7)),
    )


def m0_extremes():
    """The bytes of a model on both sides of each limit of the Cortex-M0's micro-kernels."""
    net = Net()

    def pointwise(pair):
        """Two products share half a word, unless both weights are -128."""
        weights = np.array([pair * 2, [127] * 4]).reshape(2, 1, 1, 4)
        x = net.input((1, 2, 2, 4), zero_point=0)
        return net.conv(x, 2, (1, 1), factors=2.0 ** np.array([-9.3, -9.2]), bias=np.zeros(2), weights=weights)

    return net.build(
        *map(pointwise, ([-128, -128], [-128, -127])),
        net.conv(net.input((1, 4, 5, 134)), 3, (3, 2), dilation=(1, 3)),  # Three loops, and a tail.
        net.conv(net.input((1, 3, 300, 1)), 7, (2, 3)),  # A row is out of an addition's reach.
        net.depthwise(net.input((1, 1, 24000, 2)), 1, (1, 80), stride=(1, 150), dilation=(1, 300)),
        net.depthwise(net.input((1, 10, 10, 2)), 1, (9, 9)),
    )


def helium_extremes():
    """The bytes of a model that takes each path through Helium's micro-kernels."""
    net = Net()
    image, deep, signal = (net.input(shape) for shape in ((1, 5, 7, 3), (1, 4, 5, 37), (1, 1, 1303, 8)))
    wide = net.conv(image, 20, activation="RELU")  # Its patches are gathered.
    halves = {"factors": np.full(7, 2.0**-3), "weights": net.rng.integers(-1, 2, (7, 3)), "bias": np.zeros(7)}
    return net.build(
        net.conv(image, 7, (1, 1), **halves),  # Many results lie half way between two steps.
        net.conv(image, 9, (2, 2), dilation=(1, 2), per_channel=False),
        net.conv(net.input((1, 3, 4, 600)), 5, (2, 2), dilation=(1, 2)),  # Three loops.
        net.conv(deep, 133, (1, 1), stride=(2, 2)),  # The next pixel is out of a store's reach.
        net.conv(signal, 3, (1, 2)),  # The last band has half a tile.
        net.dense(net.input((1, 590)), 13, per_channel=False),  # A prime number of vectors.
        *(net.depthwise(x, 1, size, stride=(1, 2)) for x, size in ((image, (3, 3)), (deep, (2, 3)), (signal, (1, 4)))),
        net.depthwise(net.input((1, 6, 7, 48)), activation="RELU6"),
        net.add(net.depthwise(wide, dilation=(2, 1)), wide),
        net.add(net.input(deep.shape), deep, activation="RELU"),
        net.add(net.input((1, 255), scale=0.5), net.input((1, 255), scale=0.5), scale=1.0),  # More halves.
        net.multiply(net.input((1, 255), scale=0.5), net.input((1, 255), scale=0.5), scale=32.0),
        # Clang 22 ends a loop of this pool early, if it may use Helium's gathers.
        net.pool("MAX", net.input((1, 5, 10, 2), "int16"), (4, 4), stride=(1, 1), padding="VALID"),
        net.node("SUB", [deep, net.input(deep.shape)], net.tensor(deep.shape), "SubOptions"),
        *(net.pool("MAX", net.input((1, 3, 5, depth))) for depth in (5, 12, 130)),
        net.pool("AVERAGE", net.input((2, 3, 3, 136)), (3, 3), padding="VALID"),
        *(net.pool(kind, deep, (3, 2), activation=limit) for kind in ("MAX", "AVERAGE") for limit in ("NONE", "RELU6")),
    )


class _CentredNet(Net):
    def constant(self, data, scales=None, zero_point=0, **keywords):
        return super().constant(data, scales, 128 if data.dtype == np.uint8 else zero_point, **keywords)


def centred_uint8():
    """The bytes of a uint8 model whose weights need no zero point as int8. Its dense layers round once, with ties."""
    net = _CentredNet()
    image, vector = (net.input(shape, "uint8", 0.5, 120) for shape in ((1, 4, 5, 6), (40, 3)))
    halves = {"factors": [2.0**-3], "weights": net.rng.integers(-1, 2, (9, 3)), "bias": np.zeros(9)}
    dense = [net.dense(vector, 9, activation=limit, **halves) for limit in ("NONE", "RELU")]
    return net.build(net.conv(image, 5), net.depthwise(image), *dense)


def any_schedules(path, isa, prefer, seed):
    """A candidate for each kernel, as a tuning log might have it."""
    rng = np.random.default_rng(seed)
    return {
        each.key: each.candidates[rng.integers(len(each.candidates))]
        for each in tunables(load_graph(path), isa, prefer)
    }

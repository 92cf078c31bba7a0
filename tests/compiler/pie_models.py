"""Models that reach each branch of the ESP32-S3's vector kernels, which want more channels than the medleys have."""

import numpy as np

from tests.compiler.medleys import Medley
from tests.tflite_models import ACTIVATIONS, Net


class _WideMedley(Medley):
    def image(self, depth=None, batch=1):
        return super().image(depth or self.pick(1, 3, 8, 8, 16, 16, 20, 24, 48), batch)

    def channels(self):
        return self.pick(8, 16, 24, 5, 19)

    def plain(self):
        x = self.image(batch=self.pick(1, 1, 2))
        return self.conv(x, self.channels(), self.size(), **self.sliding())

    def grouped(self):
        return self.conv(
            self.image(2 * self.pick(3, 8, 16)), 2 * self.channels(), self.size(), groups=2, **self.sliding()
        )

    def picture(self):
        """Its rows start on a vector, and its pixels do not."""
        x = self.input((1, self.number(5, 9), 16, self.pick(1, 3)))
        return self.conv(x, 8, self.pick((3, 3), (5, 5)), stride=(2, 2), padding=self.pick("SAME", "VALID"))

    def separable(self):
        x = self.depthwise(self.image(batch=self.pick(1, 2)), self.pick(1, 1, 1, 4), self.size(), **self.sliding())
        return self.conv(x, self.channels(), (1, 1), **self.filters())

    def long_rows(self):
        """They are further apart than a load can reach."""
        x = self.input((1, self.pick(1, 2), self.number(130, 150), 16))
        return self.conv(self.depthwise(x, 1, (2, 3), **self.filters()), 8, (2, 3), **self.sliding())

    def long_filter(self):
        """Its loops are longer than a conditional branch can reach."""
        return self.depthwise(self.input((1, 2, 302, 8)), 1, (1, 300), padding="VALID")

    def deep(self):
        x = self.input((1, 2, 2, self.pick(288, 300, 400)))
        return self.conv(x, self.pick(8, 40), self.pick((1, 1), (2, 3)), **self.filters())

    def pooled(self, kind):
        x, size = self.image(self.pick(8, 16, 72), self.pick(1, 2)), self.pick((2, 2), (3, 3), (1, 3))
        keywords = {"stride": self.pick((1, 1), (2, 2)), "padding": self.pick("SAME", "VALID")}
        return self.pool(kind, x, size, activation=self.pick(*ACTIVATIONS), **keywords)

    def mean(self):
        x, axes = self.image(self.pick(8, 128), self.pick(1, 2)), self.pick((1, 2), (1,), (2,))
        y = self.tensor(np.zeros(x.shape).sum(axes).shape, "int8", x.scales[0] / 3, *x.zero_points)
        return self.node("MEAN", [x, self.integers(axes)], y, "ReducerOptions", KeepDims=False)

    def arithmetic(self):
        shape = 1, self.number(8, 99)
        a, b = self.input(shape), self.input(shape)
        return self.add(
            self.node("SUB", [a, b], self.tensor(shape), "SubOptions"), b, activation=self.pick(*ACTIVATIONS)
        )

    def repeated(self):
        x = self.image(self.pick(8, 24))
        row = self.input(x.shape[self.pick(2, 3) :])
        return self.add(*self.pick((x, row), (row, x)))

    def ragged(self):
        return self.conv(self.depthwise(self.image(self.pick(9, 20, 33, 42))), 8, (3, 3))

    def bottleneck(self):
        x = self.image(self.pick(8, 16))
        return self.add(self.conv(self.depthwise(self.conv(x, 24, (1, 1))), x.shape[3], (1, 1)), x)


def wide_medley(seed):
    net = _WideMedley(seed, "int8")
    chains = [net.plain, net.grouped, net.picture, net.separable, net.long_rows, net.deep, net.vector, net.mean]
    chains += [net.arithmetic, net.repeated, net.ragged, net.residual, net.bottleneck, net.padded, net.transposed]
    chains += [net.long_filter] * (seed == 0)
    return net.build(*(chain() for chain in chains), net.pooled("MAX"), net.pooled("AVERAGE"))


class _BinaryNet(Net):
    """Its scales are powers of two. So a factor reaches the model unrounded, and many products are ties."""

    def tensor(self, shape, dtype="int8", scale=None, *arguments, **keywords):
        return super().tensor(shape, dtype, 2**-5 if scale is None else scale, *arguments, **keywords)


# Each gives the layers of `rescaling_limits` their exponents, and a bound on their weights.
VECTOR_FACTORS = (
    ((-6, -7, -8, -9, -10, -11, -12, -8.3), 128),  # One tier, in which ties are common.
    ((-7.000001, -10.00001, -8.5), 128),  # Mantissas whose signed high half does not fit an int16.
    ((-2.5, -3, -9.2, -10.5, -16.1, -17.4, -23.3, -24), 128),  # Four tiers.
    ((-1.5, -2, -8, -7.7), 3),  # The smallest shift, and a lift by one bit.
    ((-1, -0.5, 0, 1.3, -2, -4.4), 2),  # Factors that TFLite Micro rounds only once.
)
SCALAR_FACTORS = (((-2.5, -9.6, -16.7, -23.8, -31), 128), ((7.5, 0), 2))  # Five tiers, and too great a lift.


def rescaling_limits(ranges):
    net = _BinaryNet()
    image, outputs = net.input((1, 4, 5, 16), zero_point=3), []
    for at, (exponents, most) in enumerate(ranges):
        factors = 2.0 ** np.resize(exponents, 16)
        # With a tiny factor, only a sum near the middle between two outputs can move the output.
        bias = np.where(factors < 2**-16, net.rng.choice([-0.5, 0.5], 16) / factors, net.rng.integers(-most, most, 16))
        activation = "RELU6" if at == 3 else "NONE"
        for layer, shape, sizes in (
            (net.conv, (16, 1, 1, 16), (16, (1, 1))),
            (net.depthwise, (1, 1, 2, 16), (1, (1, 2))),
        ):
            weights = net.rng.integers(-most, most, shape)
            outputs.append(layer(image, *sizes, factors=factors, bias=bias, weights=weights, activation=activation))
    return net.build(*outputs)


def unsigned():
    """Its weights stay within int8 around their zero point. Its dense layers round once, and have ties."""
    net = _BinaryNet()
    x = net.depthwise(net.input((1, 4, 5, 8), "uint8"))
    x = net.conv(x, 16, weights=net.rng.integers(-100, 100, (16, 3, 3, 8)), activation="RELU6")
    rows, weights = net.input((40, 2), "uint8"), net.rng.integers(-9, 9, (16, 2))
    dense = (net.dense(rows, 16, weights=weights, factors=[each], bias=np.arange(16) - 8) for each in (2**-6, 0.5))
    return net.build(x, *dense)


def every_sum():
    """Adds of two inputs of 65,536 elements. Halves tie, and the last scales fit no linear function."""
    net = Net()
    units = (
        ((0.5, 3), (0.5, -7), (1.0, 5)),
        ((0.021357, -128), (0.073919, 127), (0.090412, -20)),
        ((0.09508050978183746, -74), (0.04494151473045349, -48), (0.05377665534615517, -32)),
    )
    sums = []
    for *sources, (scale, zero_point) in units:
        a, b = (net.input((256, 256), "int8", *source) for source in sources)
        sums.append(net.add(a, b, scale=scale, zero_point=zero_point))
    return net.build(*sums)

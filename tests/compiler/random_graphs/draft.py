"""How a random graph grows, in any file format.

A *maker* adds one operator, with random settings, to a tensor of the draft. The reference computes each result at once,
so the draft can undo a maker whose result would hide faults, such as one that has saturated.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

RUNS = 3  # Each graph runs on this many samples in a row, and keeps its state between them.
FLOAT_TOLERANCE = 1e-4  # As a share of an output's largest element.
_MOST_ELEMENTS = 1600
_FEATURED = 4  # The operators that each graph takes from its table in turn, so that rare ones are not left to chance.
_ATTEMPTS = 16

# Compilers fuse neighbours, so most operators come in chains of the kinds that are fused. A graph has one chain from
# each row.
_CHAINS = (
    (("filter", "element"), ("filter", "element", "element"), ("move", "filter", "filter")),
    (("reduce", "move", "element"), ("pool", "pad", "element"), ("filter", "pool", "pad", "element")),
)


class Unsuitable(Exception):
    """A maker does not suit the tensor that it was given, or its result would make a poor test."""


def require(condition):
    if not condition:
        raise Unsuitable


@dataclass(frozen=True)
class Maker:
    make: Callable  # (draft, tensor) -> a tensor, or a list of them.
    kinds: str  # The roles that it can take in _CHAINS, separated by spaces. With none of those it is only featured.
    weight: float = 1  # How often it is drawn, against the others of its kind.


@dataclass(frozen=True)
class Expectation:
    output: int  # The position among the model's outputs.
    values: np.ndarray  # For each run.
    tolerance: float = 0

    @classmethod
    def of(cls, output, values):
        """Integers must be equal, and floats close."""
        return cls(output, values, FLOAT_TOLERANCE * np.abs(values).max() if values.dtype.kind == "f" else 0)


class Draft:
    """A graph under construction. A subclass has `new_input`, `reshaped`, `evaluate`, `is_operand` and `finish`."""

    def __init__(self, seed, makers, is_float):
        self.rng = np.random.default_rng(seed)
        self.makers, self.is_float = makers, is_float
        # For each tensor, its value in each run. In a float graph two disturbed copies of all the runs follow.
        self.values = {}
        self.pool = []  # The tensors that makers have given, in order.

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def choice(self, options):
        options = list(options)
        require(options)
        return options[self.number(0, len(options) - 1)]

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def plan(self, number):
        """The operators of the graph that has this number in its family, as chains."""
        names = sorted(self.makers)
        stride = math.ceil(len(names) / _FEATURED)
        chains = [[name] for name in names[number % stride :: stride]]
        chains += [[self._draw(kind) for kind in self.choice(row)] for row in _CHAINS]
        return [chains[at] for at in self.rng.permutation(len(chains))]

    def _draw(self, kind):
        weights = {name: maker.weight for name, maker in sorted(self.makers.items()) if kind in maker.kinds.split()}
        return str(self.rng.choice(list(weights), p=np.array(list(weights.values())) / sum(weights.values())))

    def grow(self, chains):
        last = self.fresh()
        for chain in chains:
            last = last if self.chance(0.7) else self.choice(self.operands())
            for name in chain:
                last = self._add(self.makers[name], last)

    def _add(self, maker, last):
        """Try the maker on the last result, then on earlier ones, and then on new inputs."""
        for attempt in range(_ATTEMPTS):
            undo = self._snapshot()
            try:
                source = last if attempt < 6 else self.choice(self.operands()) if attempt < 10 else self.fresh()
                made = maker.make(self, source)
                results = made if isinstance(made, list) else [made]
                self.evaluate()
                for result in results:
                    self._accept(result)
                # A maker that changes a mixed graph's type may leave no operand.
                usable = list(filter(self.is_operand, results)) or list(filter(self.is_operand, [last]))
                return self.choice(usable or [self.fresh()])
            except Unsuitable:
                undo()
        return last

    def _snapshot(self):
        """A function that restores the draft, apart from its random numbers."""
        saved = [
            (owner, {name: copy.copy(x) if isinstance(x, list | dict) else x for name, x in vars(owner).items()})
            for owner in self.mutable_parts()
        ]
        return lambda: [vars(owner).update(state) for owner, state in saved]

    def mutable_parts(self):
        return [self]

    def _accept(self, tensor):
        values = self.values[tensor]
        require(0 < values[0].size <= _MOST_ELEMENTS)
        if self.is_operand(tensor):
            counts = np.unique(values[:RUNS], return_counts=True)[1]
            require(len(counts) >= 3 and counts.max() <= 0.75 * counts.sum())
        if self.is_float:
            self._require_stable(values.astype(float))
            self.values[tensor] = self._disturbed(values) if values.dtype.kind == "f" else values
        self.pool.append(tensor)

    def _require_stable(self, values):
        """Refuse a result that rounding errors could move by the tolerance, as they can where Floor meets a whole."""
        require(np.isfinite(values).all())
        plain, *disturbed = np.split(values, 3)
        largest = np.abs(plain).max()
        require(0.01 < largest < 200 and np.abs(np.array(disturbed) - plain).max() < FLOAT_TOLERANCE / 3 * largest)

    def _disturbed(self, values):
        """Add some twenty rounding errors to the first copy of the runs, and take them from the second."""
        shape = values[:RUNS].shape
        noise = self.rng.choice([-1, 1], shape) * self.rng.uniform(1e-6, 3e-6, shape) * np.abs(values).max()
        return (values + np.concatenate([0 * noise, noise, -noise])).astype(values.dtype)

    def operands(self):
        return [tensor for tensor in self.pool if self.is_operand(tensor)]

    def fresh(self, shape=None, **options):
        """A new input of the model. By default it is an image of an odd shape."""
        while shape is None or math.prod(shape) > _MOST_ELEMENTS:
            channels = self.choice([1, 2, 3, 4, 5, 8, self.number(6, 20), self.number(6, 36)])
            shape = self.image_shape(1 + self.chance(0.2), self.number(1, 9), self.number(2, 13), channels)
        tensor = self.new_input(tuple(shape), **options)
        self.evaluate()
        if self.is_float:
            self.values[tensor] = self._disturbed(self.values[tensor])
        self.pool.append(tensor)
        return tensor

    def image_shape(self, batch, height, width, channels):
        return batch, height, width, channels

    def samples(self, shape, dtype):
        """The values of an input. The last run of an integer has only the two extremes."""
        if dtype == "float32":
            values = np.float32(self.rng.normal(size=(RUNS, *shape)))
            return np.concatenate([values] * 3) if self.is_float else values
        limits = np.iinfo(dtype)
        values = self.rng.integers(limits.min, limits.max, (RUNS, *shape), dtype, endpoint=True)
        values[-1] = self.rng.choice([limits.min, limits.max], shape)
        return values

    def factors(self, elements, rank):
        """A random shape of this many elements."""
        shape = []
        for _ in range(rank - 1):
            shape.append(self.choice(size for size in range(1, min(elements, 16) + 1) if elements % size == 0))
            elements //= shape[-1]
        return (*sorted(shape, key=lambda _: self.rng.random()), elements)

    def of_rank(self, x, *ranks):
        return x if len(x.shape) in ranks else self.reshaped(x, self.factors(math.prod(x.shape), self.choice(ranks)))

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.4):
            return shape
        return tuple(size if self.chance(0.6) else 1 for size in shape[self.number(0, len(shape) - 1) :])

    def partners(self, x):
        """The earlier tensors that broadcast with x to the shape of either. Those make residuals and gates."""

        def fits(small, large):
            pairs = zip(reversed(small), reversed(large), strict=False)
            return len(small) <= len(large) and all(a in (1, b) for a, b in pairs)

        return [y for y in self.operands() if y is not x and (fits(y.shape, x.shape) or fits(x.shape, y.shape))]

    def filter_size(self):
        """Micro-kernels change with the number of taps, so large filters are as common as 3 by 3."""
        small = [(1, 1), (3, 3), (self.number(1, 4), self.number(1, 4)), (1, self.number(2, 9))]
        large = [(5, 5), (self.number(3, 7), self.number(4, 7)), (self.number(5, 21), 1)]
        return self.choice(small + large)

    def pair(self, most, probability):
        return (self.number(1, most), self.number(1, most)) if self.chance(probability) else (1, 1)

    def margins(self, rank, image_axes):
        """The padding before and after each axis. Networks pad around an image, or only at the end of some axes."""
        style = self.choice(["image", "end", "end", "any"])
        axes = image_axes if style == "image" and rank == 4 else {self.number(0, rank - 1) for _ in range(2)}
        amounts = np.zeros((rank, 2), int)
        for axis in axes:
            amounts[axis] = 0 if style == "end" else self.number(0, 2), self.number(1, 3)
        return amounts

    def span(self, size):
        """A slice that takes at least one of this many elements."""
        start, stop = (self.number(-size - 2, size + 2) if self.chance(0.5) else None for _ in range(2))
        span = slice(start, stop, self.choice([1, 1, 1, 2, 3, -1, -2]))
        return span if range(size)[span] else self.span(size)

    def parts(self, size):
        """Sizes that add up to this one."""
        require(size > 1)
        cuts = sorted({self.number(1, size - 1) for _ in range(self.number(1, 3))})
        return np.diff([0, *cuts, size]).tolist()

    def fitted(self, reals, dtype):
        """A scale and a zero point that roughly cover these numbers."""
        low, high, limits = min(float(reals.min()), 0), max(float(reals.max()), 0), np.iinfo(dtype)
        require(1e-3 < high - low < 1e3)
        if dtype == "int16":
            return float(np.float32(max(high, -low) / limits.max * self.rng.uniform(0.7, 1.3))), 0
        scale = float(np.float32((high - low) / (limits.max - limits.min) * self.rng.uniform(0.7, 1.3)))
        return scale, int(np.clip(round(limits.min - low / scale) + self.number(-9, 9), limits.min, limits.max))

    def outputs(self, read, inputs):
        """Every result that no node reads, and now and then one that a node does read. There is at least one."""
        chosen = [x for x in dict.fromkeys(self.pool) if (x not in read and x not in inputs) or self.chance(0.06)]
        return [chosen[at] for at in self.rng.permutation(len(chosen))] or self.pool[-1:]

"""Fits each layer in turn, so that from the quantised model's input it gives the float model's output.

Both models are run side by side, a node at a time over all the samples. The tensors wait in temporary files.
"""

import math
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import IO

import numpy as np

from build_rules.model.quantise import weights
from build_rules.model.quantise.network import Choice, Filters, Network, Node, Weights
from build_rules.model.quantise.normalisation import folded
from build_rules.model.quantise.simulation import Simulation, Values
from build_rules.model.quantise.subsets import Subset, logged
from build_rules.model.samples.values import Array

_ROWS, _FEWEST_ROWS = 8192, 512  # The positions of its output on which a layer is fitted.
_MOST_TAPS = 1 << 25  # A layer with large filters gets fewer positions, so that what they read fits in 128 MB.
_BYTES_IN_MEMORY = 1 << 20


class _Shelf(ExitStack):
    """Holds tensors for every sample."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count
        self._files: dict[str, IO[bytes]] = {}

    def write(self, samples: Iterable[Values]) -> None:
        for values in samples:
            for name, value in values.items():
                if name not in self._files:
                    self._files[name] = self.enter_context(tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY))  # noqa: SIM115
                pickle.dump(value, self._files[name], protocol=5)

    def read(self, names: Sequence[str]) -> Iterator[list[Array]]:
        files = {name: self._files[name] for name in names}
        for file in files.values():
            file.seek(0)
        for _ in range(self._count):
            values = {name: pickle.load(file) for name, file in files.items()}
            yield [values[name] for name in names]

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            self._files[name].close()


def refit(network: Network, choice: Choice, samples: Subset) -> Choice:
    nodes = [node for node in network.nodes if node.filters or network.inner.intersection(node.outputs)]
    last_reader = {name: node for node in nodes for name in (*node.outputs, *node.inputs)}
    grids = {tensor: choice.grid(scale.name) for scale in network.scales for tensor in scale.tensors}
    exact, rounding, fitted = Simulation(network), Simulation(network, grids), dict(choice.weights)
    shared = _with_shared_weights(network)
    with _Shelf(len(samples)) as floats, _Shelf(len(samples)) as ours:
        for sample in samples.each("reading"):
            floats.write([exact.stored(network.inputs, map(np.asarray, sample))])
            ours.write([rounding.stored(network.inputs, map(np.asarray, sample))])
        for node in logged(nodes, "fitting weights: node"):
            floats.write(exact.step(node, inputs) for inputs in floats.read(node.inputs))
            run = node.run
            if filters := node.filters:
                pairs = zip(ours.read(node.inputs[:1]), floats.read(node.outputs[:1]), strict=True)
                is_last = network.inner.isdisjoint(node.outputs)
                scale = _input_scale(network, choice, node)
                if node not in shared and (new := _fit(filters, scale, pairs, len(samples), is_last)):
                    fitted[node.name] = new
                run = filters.run_with(fitted[node.name].real, fitted[node.name].bias)
            ours.write(rounding.stored(node.outputs, run(inputs)) for inputs in ours.read(node.inputs))
            for shelf in (floats, ours):
                shelf.drop(name for name in (*node.inputs, *node.outputs) if last_reader[name] is node)
    return replace(choice, weights=fitted)


def with_nearest_weights(network: Network, choice: Choice) -> Choice:
    rounded = {}
    for node, filters in ((node, node.filters) for node in network.nodes if node.filters):
        new = weights.nearest(filters.weights, filters.bias, _input_scale(network, choice, node))
        if (mean := filters.mean_input) is not None:  # It multiplies the rounding errors, which would shift the result.
            new = replace(new, bias=folded(filters.weights - new.real, new.bias, np.ones_like(mean), mean)[1])
        rounded[node.name] = new
    return replace(choice, weights=rounded)


def _with_shared_weights(network: Network) -> set[Node]:
    """Equal weights are stored once, as those of each step of an unrolled LSTM are. A fit would make them differ."""
    contents = {node: node.filters.weights.tobytes() for node in network.nodes if node.filters}
    counts = Counter(contents.values())
    return {node for node, content in contents.items() if counts[content] > 1}


def _input_scale(network: Network, choice: Choice, node: Node) -> float:
    scale = network.scale_of.get(node.inputs[0])
    return choice.grid(scale.name).scale if scale else 0


def _fit(
    filters: Filters, scale: float, pairs: Iterable[tuple[list[Array], list[Array]]], count: int, is_last: bool
) -> Weights | None:
    """`pairs` has the quantised model's input and the float model's output. None if they hold nothing to fit on."""
    groups, size, generator = filters.groups, filters.weights[0].size, np.random.default_rng(0)
    share = math.ceil(max(min(_ROWS, _MOST_TAPS // (groups * size)), _FEWEST_ROWS) / count)
    kernel, taps, wanted = filters.weights.shape[1:-1], [], []
    for (source,), (result,) in pairs:
        x, y = (_batched(array, len(kernel)) for array in (filters.view_input(source), filters.view_output(result)))
        if len(x) == len(y) > 0:  # A number of rows that depends on the values may differ between the two models.
            positions = math.prod(y.shape[:-1])
            chosen = np.sort(generator.choice(positions, min(share, positions), replace=False))
            where = np.unravel_index(chosen, y.shape[:-1])
            taps.append(_taps(filters, x, where))
            wanted.append(y[where].reshape(len(chosen), groups, -1).transpose(1, 0, 2))
    if not taps or not all(np.isfinite(array).all() for array in (*taps, *wanted)):
        return None
    all_taps, all_wanted = (np.ascontiguousarray(np.concatenate(each, axis=1)) for each in (taps, wanted))
    return weights.fitted(filters.weights, scale, all_taps, all_wanted, is_last)


def _batched(array: Array, kernel_rank: int) -> Array:
    """Give an array just one leading axis."""
    return array.reshape(-1, *array.shape[array.ndim - kernel_rank - 1 :])


def _taps(filters: Filters, x: Array, where: Sequence[Array]) -> Array:
    """Return what the filters read for some positions of the output: by group, position and element."""
    kernel, count = filters.weights.shape[1:-1], len(where[0])
    offsets = np.indices(kernel).reshape(len(kernel), math.prod(kernel))
    index, is_inside = [where[0][:, None]], np.ones((count, offsets.shape[1]), bool)
    for axis, (before, _) in enumerate(filters.padding):
        at = where[axis + 1][:, None] * filters.strides[axis] + offsets[axis] * filters.dilations[axis] - before
        is_inside &= (at >= 0) & (at < x.shape[axis + 1])
        index.append(at.clip(0, x.shape[axis + 1] - 1))
    taps = (x[tuple(index)] * is_inside[..., None]).reshape(count, offsets.shape[1], filters.groups, -1)
    return np.asarray(taps.transpose(2, 0, 1, 3).reshape(filters.groups, count, -1))

"""Folds the normalisation of an input into the first layers, or failing that, into one gain and one shift."""

from collections.abc import Callable, Sequence, Set
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper

from build_rules.model.quantise import normalisation
from build_rules.model.quantise.network import Grid
from build_rules.model.quantise.onnx.nodes import Runner, channels_first, filters_of
from build_rules.model.quantise.onnx.view import Terms, View, attribute, result_of, squeezed
from build_rules.model.samples.values import Array


class Front:
    def __init__(self, model: onnx.ModelProto, view: View, layers: Set[str], kept: Set[str]) -> None:
        """`layers` has the results of the plain layers, and `kept` those of the nodes that stay float."""
        self._model, self._view, self._layers, self._kept = model, view, layers, kept
        self.grids: dict[str, Grid] = {}  # Those that the folds rely on, by the name of a tensor.
        self.means: dict[str, Array] = {}  # The mean input of each layer that took over a normalisation, by its result.

    def fold(self, source: str, grid_of_source: Callable[[], Grid]) -> None:
        view, chain, last = self._view, list[onnx.NodeProto](), None
        gain, shift = np.ones(view.floats[source] or ()), np.zeros(view.floats[source] or ())
        while node := view.only_reader(chain[-1].output[0] if chain else source):
            if result_of(node) in self._kept:
                break
            if terms := view.terms(node):
                gain, shift = gain * terms[0], shift * terms[0] + terms[1]
                last = len(chain) + 1, (gain, shift)
            elif view.is_move(node) and len(node.output) == 1:
                move = Runner(self._model, [node], view.constants_of(node), node.input[:1])
                (gain,), (shift,) = move([np.asarray(gain)]), move([np.asarray(shift)])
            else:
                break
            chain.append(node)
        if last and gain.size and not self._into_layers(source, chain, (gain, shift), grid_of_source):
            self._into_one(source, chain[: last[0]], last[1])

    def _into_layers(
        self, source: str, chain: Sequence[onnx.NodeProto], terms: Terms, grid_of_source: Callable[[], Grid]
    ) -> bool:
        view, result = self._view, chain[-1].output[0]
        readers = view.readers[result]
        if result in view.outputs or any(result_of(x) not in self._layers or attribute(x, "transA") for x in readers):
            return False
        if not readers or any(each.size != each.shape[1] for each in map(squeezed, terms)):
            return False
        gain, shift = (np.broadcast_to(squeezed(each).ravel(), each.shape[1]) for each in terms)
        if not normalisation.can_fold(gain, shift):
            return False
        layers = [filters_of(self._model, view, node) for node in readers]
        nodes, moved = self._moves(source, chain)
        if shift.any() and any(np.any(layer.padding) for layer in layers):
            # The padding stands for the mean. If all channels have the same, it can be the integers' zero point.
            means, grid = -shift / gain, grid_of_source()
            steps = round(means[0] / grid.scale)
            if np.ptp(means) > grid.scale / 2 or not -128 <= grid.zero_point + steps <= 127:
                return False
            mean, centred = np.float32(steps * grid.scale), f"{result}/centred"
            nodes.append(
                helper.make_node("Sub", [moved, view.add_constant(f"{result}/mean", np.array(mean))], [centred])
            )
            self.grids |= {source: grid, centred: Grid(grid.scale, grid.zero_point + steps)}
            moved, shift = centred, shift + gain * mean
        for node, layer in zip(readers, layers, strict=True):
            weights, bias = normalisation.folded(layer.weights, layer.bias, gain, shift)
            view.set_constant(node.input[1], channels_first(weights))
            view.set_constant(node.input[2], bias)
            node.input[0] = moved
            self.means[node.output[0]] = -shift / gain
        view.replace(chain, nodes)
        return True

    def _into_one(self, source: str, chain: Sequence[onnx.NodeProto], terms: Terms) -> None:
        """The compiler makes one integer layer of these two nodes, if the first differs from channel to channel."""
        (gain, shift), result = map(squeezed, terms), chain[-1].output[0]
        if len(chain) == 1 or not gain.all():
            return
        nodes, moved = self._moves(source, chain)
        steps = [("Mul", gain), ("Add", shift)] if gain.size > 1 else [("Add", shift / gain), ("Mul", gain)]
        for (operator, array), name in zip(steps, (f"{result}/half", result), strict=True):
            constant = self._view.add_constant(f"{name}/{operator}", array.astype(np.float32))
            nodes.append(helper.make_node(operator, [moved, constant], [name], chain[-1].name * (name == result)))
            moved = name
        self._view.replace(chain, nodes)

    def _moves(self, source: str, chain: Sequence[onnx.NodeProto]) -> tuple[list[onnx.NodeProto], str]:
        """Return the chain without its arithmetic, and the name of what that gives."""
        nodes = [deepcopy(node) for node in chain if self._view.is_move(node)]
        for node in nodes:
            node.input[0], source = source, f"{node.output[0]}/raw"
            node.output[0] = source
        return nodes, source

"""Shows a float TFLite model to the recipe, and writes what the recipe chose."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from build_rules.model.convert.macs import tflite_macs
from build_rules.model.convert.tflite_detection import DETECTOR
from build_rules.model.quantise.network import Choice, Network, Node, Sample, Scale
from build_rules.model.quantise.normalisation import narrowest_type
from build_rules.model.quantise.tflite.filters import filters_of, weights_of
from build_rules.model.quantise.tflite.graph import CLAMPS, Graph, Operator, Tensor, pack_graph, read_graph, runner
from build_rules.model.quantise.tflite.normalisation import fold_normalisations, is_uneven
from build_rules.model.quantise.tflite.operators import CHANNEL_AXES
from build_rules.model.quantise.tflite.scales import Group, find_groups, has_mask, seen_through, settle
from build_rules.model.quantise.tflite.writer import quantised_graph
from build_rules.model.quantise.weights import nearest
from build_rules.model.samples.values import Array
from build_rules.project.schema import Quantise

T = TypeVar("T")


def open_network(source: Path, samples: Sequence[Sample], settings: Quantise) -> Network:
    """Raise `Unknown` for a model that only TensorFlow's quantiser takes."""
    original = read_graph(source)
    # Even 16 bits are too few for some sensors, such as a barometer beside an accelerometer.
    uneven = [(at, tensor) for at, tensor in enumerate(original.inputs) if is_uneven(original, tensor)]
    delicate = [tensor for at, tensor in uneven if narrowest_type(samples, at) == "float32"]
    sounds = [x for x in original.inputs if any(reader.stays_float for reader in original.readers[x])]
    floats = {
        *(sounds if settings.inputs in (None, "auto") else ()),
        *{"float32": original.inputs, "auto": delicate}.get(settings.inputs or "", ()),
        *(original.outputs if settings.outputs == "float32" else ()),
    }
    graph = fold_normalisations(original, floats)
    # Where layers may get 16 bits, small groups let fewer of them do.
    view = _View(graph, find_groups(graph, floats, shares_with_joins=settings.int16 == "none"), floats)
    return Network(
        inputs=view.named(graph.inputs),
        outputs=view.named(_judged(graph)),
        nodes=tuple(node for operator in graph.operators for node in view.nodes(operator)),
        scales=tuple(map(view.scale, view.groups)),
        write=view.write,
        has_folded_normalisation=any(not x.stays_float for x in set(graph.operators) - set(original.operators)),
        better_inputs=tuple((tensor.name, "float32") for tensor in delicate if tensor not in floats),
    )


class _View:
    def __init__(self, graph: Graph, groups: list[Group], floats: set[Tensor]) -> None:
        self._graph, self._floats = graph, floats
        tensors = [*graph.inputs, *(tensor for operator in graph.operators for tensor in operator.outputs)]
        self._names = _unique({tensor: tensor.name or "tensor" for tensor in tensors})
        # The converter names a tensor after all the layers that it fused, with semicolons between them.
        self.groups = _unique({group: self._names[group.rounded[0]].split(";")[0] for group in groups})

    def named(self, tensors: Sequence[Tensor]) -> tuple[str, ...]:
        return tuple(self._names[tensor] for tensor in tensors)

    def _sum(self, operator: Operator) -> tuple[str, ...]:
        """Name a layer's result before its fused activation, if it has one."""
        is_split = operator.activation and filters_of(operator)
        return (f"{self._names[operator.outputs[0]]} before its activation",) if is_split else ()

    def nodes(self, operator: Operator) -> Iterator[Node]:
        inputs, outputs = self.named(operator.varying), self.named(operator.outputs)
        filters, total = filters_of(operator), self._sum(operator)
        run = filters.run_with(filters.weights, filters.bias) if filters else runner(operator)
        name, macs = (
            outputs[0],
            tflite_macs(operator.name, [x.shape for x in operator.inputs], operator.outputs[0].shape),
        )
        yield Node(name, operator.name, inputs, total or outputs, run, _role(operator), macs, filters)
        if total:
            yield Node(f"{name}/activation", "RELU", total, outputs, partial(_clamp, *CLAMPS[operator.activation]))

    def scale(self, group: Group) -> Scale:
        return Scale(
            name=self.groups[group],
            operator=group.makers[0].name if group.makers else "input",
            tensors=self.named(group.rounded),
            heirs=self.named(group.heirs) + tuple(name for maker in group.makers for name in self._sum(maker)),
            fixed=group.fixed,
            may_widen=group.may_widen(self._graph),
            is_masked=any(has_mask(maker, self._graph) for maker in group.makers),
            port=group.port,
            seen_through=seen_through(group, self._graph),
        )

    def write(self, choice: Choice, model: Path, deployed: Path) -> None:
        graph = self._graph
        grids = settle(graph, {group: choice.grid(name) for group, name in self.groups.items()})
        weights = {
            layer: choice.weights.get(self._names[layer.outputs[0]])
            or nearest(*weights_of(layer), grids[layer.operands[0]].scale)
            for layer in graph.operators
            if layer.name in CHANNEL_AXES and not layer.stays_float
        }
        content = pack_graph(quantised_graph(graph, grids, weights, self._floats))
        for path in (model, deployed):
            path.write_bytes(content)


def _judged(graph: Graph) -> list[Tensor]:
    """The least noise can reorder a detector's boxes, so its inputs stand in for its results."""
    inputs = {
        y: operator.varying for operator in graph.operators if operator.name == DETECTOR for y in operator.outputs
    }
    return [tensor for output in graph.outputs for tensor in inputs.get(output, [output])]


def _role(operator: Operator) -> Literal["move", "join", "other"]:
    if operator.name in ("CONCATENATION", "PACK"):
        return "join"
    return "move" if operator.rule.kind == "moves" and operator.varying == operator.operands else "other"


def _clamp(low: float, high: float, inputs: Sequence[Array]) -> list[Array]:
    return [inputs[0].clip(low, high)]


def _unique(names: Mapping[T, str]) -> dict[T, str]:
    """Number the names that occur more than once."""
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name}#{at}" for at, (key, name) in enumerate(names.items())}

"""The kernels of a model that can be tuned, their keys in a tuning log, and their candidate schedules."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

from build_rules.compiler.graph import Conv, Dense, Filtering, Fused, Graph, Layer, TransposeConv, Window
from build_rules.compiler.isa import Isa, isa_named
from build_rules.compiler.kernels.conv import every_banded
from build_rules.compiler.kernels.table import tilings_for
from build_rules.compiler.kernels.tiling import Tiling
from build_rules.compiler.lifetimes import calls_of
from build_rules.compiler.macs import multiply_accumulates, with_removed_channels
from build_rules.compiler.passes.table import run_passes
from build_rules.project.schema import Preference

Schedule = Mapping[str, int]  # Plain data, which a tuning log stores. Only the compiler reads its fields.
# What fusion changes in a key: the followers, and for a Pad the padding and the sides of a channels-last input.
_FUSED = re.compile(r" then .*| padding \d+x\d+|\d+, \d+(?=, \d+\] -> (?!.*channels first))")


@dataclass(frozen=True, eq=False)
class Tunable:
    """A kernel, and the layers that use it."""

    key: str
    layers: tuple[Layer, ...]
    macs: int  # Of one layer.
    candidates: tuple[Schedule, ...]  # The default first, and then the likeliest to beat it.

    def alone(self) -> Graph:
        """A graph that holds only the first of these layers, for timing it."""
        layer = self.layers[0]
        return Graph(tuple(dict.fromkeys(x for x in layer.inputs if x.data is None)), layer.outputs, (layer,))


def tunables(graph: Graph, isa_name: str, prefer: Preference = "speed") -> list[Tunable]:
    """The kernels that have a choice of schedule, in the order of their first use."""
    isa = isa_named(isa_name)
    graph = run_passes(graph, isa, prefer)
    users: dict[str, list[Layer]] = {}
    for layer, _ in calls_of(graph):
        if key := key_of(layer):
            users.setdefault(key, []).append(layer)
    return [
        Tunable(key, tuple(layers), multiply_accumulates(layers[0]), tuple(map(_plain, tilings)))
        for key, layers in users.items()
        if (tilings := tilings_for(layers[0], isa, prefer))
    ]


def chosen(layer: Layer, isa: Isa, prefer: Preference, schedules: Mapping[str, Schedule]) -> Tiling | None:
    """The layer's entry in `schedules` if it can run that way, or else its default. None if it has no choice."""
    wanted = schedules.get(key_of(layer))
    return (wanted and _tiling(layer, isa, prefer, wanted)) or next(iter(tilings_for(layer, isa, prefer)), None)


def is_legal(layer: Layer, isa: Isa, prefer: Preference, schedule: Schedule) -> bool:
    """Whether the layer can run with a schedule from a tuning log, which need not be among its candidates."""
    return _tiling(layer, isa, prefer, schedule) is not None


def _tiling(layer: Layer, isa: Isa, prefer: Preference, schedule: Schedule) -> Tiling | None:
    banded = (option.micro.tiling for option in every_banded(layer, isa, prefer))
    return next((tiling for tiling in (*tilings_for(layer, isa, prefer), *banded) if _plain(tiling) == schedule), None)


def key_of(layer: Layer) -> str:
    """The layer's key in a tuning log, or "" if it cannot be tuned. It holds no weights, so retraining keeps it.

    Weights decide which filters are dead, so the shapes are the model's. Layers that share a key may thus differ.
    """
    operator = layer.operator
    if isinstance(operator, Fused):
        if any(x.element_bytes > 1 for part in operator.followers for x in (*part.inputs, *part.outputs)):
            return key_of(operator.first)  # Older logs have int16 layers without their followers.
        return " then ".join([key_of(operator.first), *(type(x.operator).__name__.lower() for x in operator.followers)])
    if not isinstance(operator, Filtering):
        return ""
    words = [{Conv: "conv", TransposeConv: "transpose_conv", Dense: "dense"}[type(operator)]]
    (source,), (result,) = layer.inputs, layer.outputs
    words += [str(with_removed_channels(source)), "->", str(with_removed_channels(result))]
    if not isinstance(operator, Dense):
        window, plain = asdict(operator.window), asdict(Window())
        words += [f"{name} {pair[0]}x{pair[1]}" for name, pair in window.items() if pair != plain[name]]
    if isinstance(operator, Conv):
        words += [f"groups {operator.groups + len(source.removed)}"] * (operator.groups > 1)
        words += ["channels first"] * operator.channels_first
    return " ".join(words)


def nearest_key(key: str, known: Collection[str]) -> str:
    """The key itself if it is known, else that of the same work with other layers fused into it, else ""."""
    if key in known:
        return key
    alike = (other for other in known if _FUSED.sub("", other) == _FUSED.sub("", key))
    return max(alike, key=lambda other: other.partition(" then ")[0] == key.partition(" then ")[0], default="")


def _plain(tiling: Tiling) -> Schedule:
    return {name: int(value) for name, value in asdict(tiling).items() if value}

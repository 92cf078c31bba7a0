"""Chooses the tensors that get 16 bits."""

from collections.abc import Iterator, Mapping, Sequence, Set

from build_rules.base.errors import EdgeError, unknown
from build_rules.model.quantise.network import Network, Scale
from build_rules.model.quantise.parts import Output
from build_rules.project.schema import Quantise

Noises = Mapping[str, float]  # By the name of a scale: the noise in the outputs when it alone has 8 bits.

# "auto" leaves a model alone unless it has more noise than this, and stops when a tenth as much is left. They are
# errors of about 7% and 2% of the signal.
_TOLERABLE, _NEGLIGIBLE = 1e-2, 1e-3
_LEAST_SHARE = 0.02  # It passes over a tensor that makes less of what is left, since each wide one costs RAM and time.
_LEAST_COST = 0.005  # What a tensor counts for in the budget's order, beside its share of the multiply-accumulates.
_LOSSY = 1e-3  # An input or an output needs 16 bits if it makes this much noise, and more than all layers together.
_NO_FORM = "its operator, or one that reads its result, has no such form"


def named(network: Network, settings: Quantise, where: str) -> frozenset[str]:
    """Return the scales that the `int16` list names."""
    scales = {node.name: scale for node in network.nodes for x in node.outputs if (scale := network.scale_of.get(x))}
    scales |= {**network.scale_of, **{scale.name: scale for scale in network.scales}}
    names = () if isinstance(settings.int16, str) else settings.int16
    for name in names:
        if name not in scales:
            fix = 'int16 = "auto" prints the names of the layers that gain most'
            raise EdgeError(unknown("layer", name, (each.name for each in network.scales)), where=where, fix=fix)
        if not scales[name].may_widen:
            what = f'the layer "{name}" cannot have 16 bits: {_NO_FORM}'
            raise EdgeError(what, where=where, fix="take it out of the `int16` list")
        if _type_of(scales[name], settings) == "int8":
            port = scales[name].port
            what = f'the layer "{name}" is an {port}, and {port}s = "int8"'
            raise EdgeError(what, where=where, fix=f'take it out of the `int16` list, or set {port}s = "auto"')
    for scale in network.scales:
        if _type_of(scale, settings) == "int16" and not scale.may_widen:
            what = f'the {scale.port} at "{scale.name}" cannot be int16: {_NO_FORM}'
            raise EdgeError(what, where=where, fix=f'set {scale.port}s = "auto"')
    return frozenset(scales[name].name for name in names)


def for_ports(network: Network, outputs: Sequence[Output], noises: Noises, settings: Quantise) -> frozenset[str]:
    """Return the inputs and outputs that are int16, and the joins of mixed sizes on the way to such an output."""
    inner = sum(noises[scale.name] for scale in network.scales if not scale.port)
    wide = {
        scale
        for scale in network.scales
        if (kind := _type_of(scale, settings)) == "int16"
        or (kind == "auto" and noises[scale.name] > max(inner, _LOSSY))
    }
    is_asked = settings.outputs == "auto" or (settings.outputs is None and settings.int16 != "none")
    for output in outputs:
        scale = network.scale_of.get(output.name)
        is_mixed = bool(output.joins) or output.has_mixed_channels
        if scale and scale.may_widen and (scale in wide or (is_mixed and is_asked)):
            wide |= {scale, *filter(None, (network.scale_of.get(join.node.outputs[0]) for join in output.joins))}
    return frozenset(scale.name for scale in wide if scale.may_widen)


def attempts(network: Network, noises: Noises, settings: Quantise, given: frozenset[str]) -> Iterator[frozenset[str]]:
    """Yield the scales to widen. For "auto", ever more of them follow, for a model that misses its gates."""
    free = [scale.name for scale in network.scales if scale.may_widen and not scale.port]
    if settings.int16 != "auto":
        yield given.union(free if settings.int16 == "all" else ())
        return
    free.sort(key=lambda name: -noises[name])
    wide, budget = given, max(settings.max_int16_macs, share_of_macs(network, given))

    def left() -> float:
        return sum(noises[name] for name in free if name not in wide)

    while (noise := left()) > (_TOLERABLE if wide == given else _NEGLIGIBLE):
        worthy = (name for name in free if name not in wide and noises[name] >= _LEAST_SHARE * noise)
        shares, spent = {name: share_of_macs(network, wide | {name}) for name in worthy}, share_of_macs(network, wide)
        gains = {
            name: noises[name] / (share - spent + _LEAST_COST) for name, share in shares.items() if share <= budget
        }
        if not gains:
            break
        wide |= {max(gains, key=gains.__getitem__)}
    yield wide
    for share in (1 / 3, 1 / 5, -1):  # Each attempt leaves this share of the noise of the one before. The last, none.
        before, goal = wide, share * left()
        for name in free:
            wide |= {name} if share < 0 or left() > goal else set()
        if wide != before:
            yield wide


def share_of_macs(network: Network, wide: Set[str]) -> float:
    """Return the share of the multiply-accumulates in layers that read or write one of these scales."""
    tensors = {name for name, scale in network.scale_of.items() if scale.name in wide}
    touching = sum(node.macs for node in network.nodes if not tensors.isdisjoint((*node.inputs, *node.outputs)))
    return touching and touching / sum(node.macs for node in network.nodes)


def _type_of(scale: Scale, settings: Quantise) -> str | None:
    return {"input": settings.inputs, "output": settings.outputs}.get(scale.port)

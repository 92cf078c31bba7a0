"""Sets a build's figures beside a release's."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from build_rules.deliver.compare.pairs import pair
from build_rules.deliver.compare.samples import Samples, compare_samples
from build_rules.deliver.release.figures import Layer, ModelFigures, Number


class Change(Struct, frozen=True):
    """A figure is None on a side that lacks it."""

    before: Number | None = None
    after: Number | None = None

    @property
    def growth(self) -> Number:
        """What is missing counts as 0, as it does for a layer or a region that is new or gone."""
        return (self.after or 0) - (self.before or 0)


class LayerChange(Struct, frozen=True):
    name: str
    kind: str
    status: str  # "added", "removed", "reshaped" or "".
    figures: dict[str, Change]


class ModelChange(Struct, frozen=True):
    name: str
    released_as: str | None  # None if it is new.
    is_removed: bool
    figures: dict[str, Change]
    time_leaves_out: str
    layers: list[LayerChange]  # Those that changed, by how much they did.
    samples: Samples


class Comparison(Struct, frozen=True, kw_only=True):
    target: str
    version: str  # The release's.
    totals: dict[str, Change]
    regions: dict[str, Change]
    models: list[ModelChange]
    is_linux: bool = False
    notes: list[str] = []
    faults: list[str] = []


def side_by_side(before: Mapping[str, Number], after: Mapping[str, Number]) -> dict[str, Change]:
    return {key: Change(before.get(key), after.get(key)) for key in {**after, **before}}


def compare_models(before: Mapping[str, ModelFigures], after: Mapping[str, ModelFigures]) -> Iterator[ModelChange]:
    """A model has been renamed if its source is the same, or if it has replaced the only model that is gone."""
    pairs = pair(list(before.items()), list(after.items()), lambda x: x[0], lambda x: x[1].source or object())
    partners = {new: old for (old, _), (new, _) in pairs.both}
    if len(pairs.removed) == len(pairs.added) == 1:
        partners[pairs.added[0][0]] = pairs.removed[0][0]
    nothing = ModelFigures({})
    for name, model in after.items():
        old = partners.get(name)
        yield _model(name, old, nothing if old is None else before[old], model)
    for name in (name for name in before if name not in partners.values()):
        yield _model(name, name, before[name], nothing, is_removed=True)


def _model(
    name: str, released_as: str | None, before: ModelFigures, after: ModelFigures, *, is_removed: bool = False
) -> ModelChange:
    return ModelChange(
        name=name,
        released_as=released_as,
        is_removed=is_removed,
        figures=side_by_side(before.figures, after.figures),
        time_leaves_out=after.time_leaves_out or before.time_leaves_out,
        layers=_layers(before, after) if before.layers and after.layers else [],
        samples=compare_samples(before, after),
    )


def _layers(before: ModelFigures, after: ModelFigures) -> list[LayerChange]:
    """Frameworks number their layers, so a new layer renames those after it. Shapes therefore count above names."""
    pairs = pair(
        before.layers,
        after.layers,
        lambda each: (each.kind, each.shapes, each.name),
        lambda each: (each.kind, each.shapes),
        lambda each: (each.kind, each.name),
        lambda each: each.kind,
    )
    known = set.intersection(*({key for each in side.layers for key in each.figures} for side in (before, after)))

    def change(layer: Layer, status: str, old: Mapping[str, Number], new: Mapping[str, Number]) -> LayerChange:
        figures = {key: each for key, each in side_by_side(old, new).items() if key in known}
        return LayerChange(layer.name, layer.kind, status, figures)

    layers = [change(new, "reshaped" * (old.shapes != new.shapes), old.figures, new.figures) for old, new in pairs.both]
    layers += [change(new, "added", {}, new.figures) for new in pairs.added]
    layers += [change(old, "removed", old.figures, {}) for old in pairs.removed]
    order = ("estimated_microseconds", "instructions", "macs", "weight_bytes", "arena_bytes")
    changed = (each for each in layers if each.status or any(figure.growth for figure in each.figures.values()))
    return sorted(changed, key=lambda each: [-abs(each.figures.get(key, Change()).growth) for key in order])

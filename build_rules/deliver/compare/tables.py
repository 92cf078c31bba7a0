"""Puts a comparison into words and tables, which the terminal, compare.md and the report all show."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec import Struct

from build_rules.base.duration import milliseconds
from build_rules.deliver.compare.changes import Change, Comparison, LayerChange, ModelChange
from build_rules.deliver.compare.samples import ChangedSample

_UNKNOWN = "n/a"
_LAYERS_SHOWN, _SAMPLES_SHOWN = 8, 20


class Name(Struct, frozen=True):
    """Text of the user's, which must not be read as markup."""

    text: str


class Table(Struct, frozen=True):
    heads: Sequence[str]  # One that starts with "#" is that of a column of numbers.
    rows: Sequence[Sequence[str | Name]]
    caption: str = ""


class Section(Struct, frozen=True):
    model: str  # Empty for the firmware as a whole.
    tables: list[Table]


class View(Struct, frozen=True):
    target: str
    version: str
    sections: list[Section]
    notes: list[str]
    faults: list[str]


def _relative(show: Callable[[float], str]) -> Callable[[float, float], str]:
    def change(before: float, after: float) -> str:
        share = f" ({after / before - 1:+.1%})" if before else ""
        return f"{'+' if after > before else '-'}{show(abs(after - before))}{share}"

    return change


class _Unit(Struct, frozen=True):
    show: Callable[[float], str]
    change: Callable[[float, float], str]

    def cells(self, figure: Change) -> list[str]:
        before, after = figure.before, figure.after
        change = "" if before is None or after is None else "same" if before == after else self.change(before, after)
        return [*(_UNKNOWN if each is None else self.show(each) for each in (before, after)), change]


_AMOUNT = _Unit("{:,}".format, _relative("{:,}".format))
_TIME = _Unit(milliseconds, _relative(milliseconds))
_COUNT = _Unit("{:,}".format, lambda before, after: f"{after - before:+,}")
_SHARE = _Unit("{:.1%}".format, lambda before, after: f"{100 * (after - before):+.3g} points")
_FIGURES = {
    "estimated_microseconds": ("Time, estimated", _TIME),
    "instructions": ("Instructions", _AMOUNT),
    "load": ("Processor's load, estimated", _SHARE),
    "accuracy": ("Accuracy", _SHARE),
    "hits": ("Hits", _COUNT),
    "misses": ("Misses", _COUNT),
    "false_triggers": ("False triggers", _COUNT),
    "boxes_kept": ("The source's boxes kept", _SHARE),
    "boxes_added": ("Boxes added", _COUNT),
    "arena_bytes": ("Arena, bytes", _AMOUNT),
    "weight_bytes": ("Weights, bytes", _AMOUNT),
    "code_bytes": ("Code, bytes", _AMOUNT),
}
_LAYER_COSTS = {"estimated_microseconds": _FIGURES["estimated_microseconds"], "instructions": _FIGURES["instructions"]}
_LAYER_COSTS["macs"] = ("MACs", _AMOUNT)
_LAYER_SIZES = {"weight_bytes": "#Weights, bytes", "arena_bytes": "#Arena in use, bytes"}
_HEADS = ("", "#Before", "#After", "#Change")


def view_of(comparison: Comparison) -> View:
    sections = [Section("", [_memory(comparison)])]
    sections += [Section(each.name, list(_model(each))) for each in comparison.models]
    notes = [*comparison.notes, *(f"{each.name}: {note}" for each in comparison.models for note in _notes(each))]
    return View(comparison.target, comparison.version, sections, notes, comparison.faults)


def _memory(comparison: Comparison) -> Table:
    nouns = ("Arenas", "Bundle") if comparison.is_linux else ("RAM", "Flash")
    names = dict(zip(("ram_bytes", "flash_bytes"), nouns, strict=True))
    rows: list[list[str | Name]] = [
        [f"{names[key]}, bytes", *_AMOUNT.cells(each)] for key, each in comparison.totals.items()
    ]
    for name, each in comparison.regions.items():
        if each.growth and each not in comparison.totals.values():  # A chip's only flash would repeat the total.
            rows.append([Name(name), *_AMOUNT.cells(each)])
    return Table(_HEADS, rows)


def _model(model: ModelChange) -> Iterator[Table]:
    samples = model.samples
    rows = [[noun, *unit.cells(model.figures[key])] for key, (noun, unit) in _FIGURES.items() if key in model.figures]
    common = Change(samples.accuracy_before, samples.accuracy_after)
    if samples.labelled and common != model.figures.get("accuracy"):
        rows.append([f"Accuracy on the {samples.labelled:,} compared", *_SHARE.cells(common)])
    if samples.compared:
        rows.append(["Changed answers", "", "", f"{len(samples.changed):,} of {samples.compared:,}"])
    yield Table(_HEADS, rows)
    if model.layers:
        yield _layers(model.layers)
    if samples.changed:
        caption = "The samples whose answer changed" + _part(len(samples.changed), _SAMPLES_SHOWN)
        yield Table(("Sample", "Before", "After", ""), list(map(_sample, samples.changed[:_SAMPLES_SHOWN])), caption)


def _layers(layers: Sequence[LayerChange]) -> Table:
    cost = next(key for key in _LAYER_COSTS if key in layers[0].figures)
    noun, unit = _LAYER_COSTS[cost]
    sizes = {key: head for key, head in _LAYER_SIZES.items() if any(_growth(each.figures, key) for each in layers)}
    # The layer that grew most in each size is shown even if its time did not change.
    largest = [max(layers, key=lambda each: abs(_growth(each.figures, key))) for key in sizes]
    shown = [each for at, each in enumerate(layers) if at < _LAYERS_SHOWN or each in largest]
    rows: list[list[str | Name]] = []
    for layer in shown:
        figure = layer.figures.get(cost, Change())
        before, after, change = unit.cells(Change(figure.before or 0, figure.after or 0))
        times = [before if figure.before is not None else "", after if figure.after is not None else "", change]
        grown = [f"{_growth(layer.figures, key):+,}".removeprefix("+0") for key in sizes]
        rows.append([Name(layer.name), Name(layer.kind), layer.status, *times, *grown])
    heads = ["Layer", "Kind", "", f"#{noun}: before", "#After", "#Change", *sizes.values()]
    return Table(heads, rows, "The layers that account for the change" + _part(len(layers), len(shown)))


def _growth(figures: Mapping[str, Change], key: str) -> float:
    return figures.get(key, Change()).growth


def _sample(sample: ChangedSample) -> list[str | Name]:
    verdicts = {(True, False): "now wrong", (False, True): "now right", (False, False): "still wrong"}
    was, now = sample.was_right, sample.is_right
    verdict = "" if was is None or now is None else verdicts.get((was, now), "")
    return [Name(sample.name), Name(sample.before), Name(sample.after), verdict]


def _part(count: int, shown: int) -> str:
    return f" ({shown} of {count:,}; compare.json has all)" if count > shown else ""


def _notes(model: ModelChange) -> Iterator[str]:
    samples = model.samples
    if model.is_removed or model.released_as is None:
        yield "the target no longer has this model" if model.is_removed else "the release does not have this model"
        return
    if model.released_as != model.name:
        yield f"it is compared with the release's {model.released_as}"
    if model.time_leaves_out:
        yield f"the estimate of the time leaves out {model.time_leaves_out}"
    if samples.added and not (samples.compared or samples.removed):
        yield "the release holds no answers to test samples"
    elif samples.added or (samples.removed and samples.compared):
        counts = f"{len(samples.added):,} are new or edited, and {len(samples.removed):,} are gone or edited"
        yield f"the test samples differ from the release's: {counts}; the {samples.compared:,} in common are compared"

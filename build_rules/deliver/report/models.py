"""Gathers each model's memory plan, layer costs and accuracy."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from build_rules.backends.nncase.placement import Placement
from build_rules.base.outline import LayerOutline, OutlinedCode
from build_rules.deliver.report.verified import Measured, Verified
from build_rules.deliver.tasks import Build
from build_rules.model.int8.findings import Findings
from build_rules.project.backends import BACKENDS
from build_rules.project.linux import LinuxTarget
from build_rules.project.schema import Gates
from build_rules.project.target import Target


class Layer(Struct, frozen=True):
    number: int
    outline: LayerOutline
    live: int  # The bytes of the arena that are in use while it runs.
    instructions: int | None
    cycles: int | None
    estimated_microseconds: float | None
    cost: int  # In the unit that `Model.unit` names.


class Figure(Struct, frozen=True):
    key: str  # The key of its gate under [verify].
    value: float | None
    gate: float | None

    @property
    def passes(self) -> bool:
        if self.gate is None or self.value is None:
            return self.gate is None
        return self.value >= self.gate if self.key.startswith("min_") else self.value <= self.gate


class Model(Struct, frozen=True, kw_only=True):
    name: str
    gates: Gates = Gates()
    code: OutlinedCode | None = None
    why_no_code: str = ""
    measured: Measured | None = None
    why_not_measured: str = ""
    on_board: Measured | None = None
    placement: Placement | None = None
    quantised: Findings | None = None

    @property
    def unit(self) -> str:
        """Return the best measure of a layer's cost that is available."""
        if self.on_board and self.on_board.layers:
            return "cycles"
        return "instructions" if self.measured and self.measured.layers else "MACs"

    def layers(self) -> list[Layer]:
        assert self.code
        emulated, real = (dict(enumerate(each.layers)) if each else {} for each in (self.measured, self.on_board))
        live = self.code.live_bytes()
        rows = []
        for number, outline in enumerate(self.code.layers):
            instructions = emulated[number].instructions if number in emulated else None
            cycles = real[number].cycles if number in real else None
            estimate = emulated[number].estimated_microseconds if number in emulated else None
            cost = {"cycles": cycles, "instructions": instructions, "MACs": outline.macs}[self.unit]
            rows.append(Layer(number, outline, live[number], instructions, cycles, estimate, cost or 0))
        return rows

    def cost_by_kind(self) -> list[tuple[str, int]]:
        costs: Counter[str] = Counter()
        for layer in self.layers():
            costs[layer.outline.kind] += layer.cost
        return (+costs).most_common()

    def figures(self) -> list[Figure]:
        assert self.measured
        values = {
            "min_accuracy": self.measured.accuracy,
            "min_top1_agreement": self.measured.top1_agreement,
            "min_cosine": self.measured.min_cosine,
            "max_abs_error": self.measured.max_abs_error,
        }
        if self.measured.boxes:
            values["min_boxes_kept"] = self.measured.boxes.share_kept
            values["max_boxes_added"] = self.measured.boxes.added
        if counts := self.measured.triggers:
            values["min_hits"] = counts.hits / (counts.hits + counts.misses) if counts.hits + counts.misses else None
            values["max_false_triggers"] = counts.false
        figures = (Figure(key, value, getattr(self.gates, key)) for key, value in values.items())
        return [each for each in figures if each.value is not None or each.gate is not None]


class _Placements(Struct):
    models: dict[str, Placement]


def models_of(
    target: Target | LinuxTarget, build: Build, verified: Verified | None, missing: str, on_board: Verified | None
) -> Iterator[Model]:
    """`missing` says why `verified` is None."""
    placed = target.output("placement.json")
    placements = {}
    if BACKENDS[target.backend].has_cpu_fallback and not build.why_missing(placed):
        placements = msgspec.json.decode(placed.read_bytes(), type=_Placements).models
    for model in target.models:
        description = target.output("codegen") / f"{model.prefix}.json"
        why_no_code = build.why_missing(description)
        is_quantised = model.precision == "int8" and not build.why_missing(model.int8_findings)
        yield Model(
            name=model.name,
            gates=model.gates,
            code=None if why_no_code else msgspec.json.decode(description.read_bytes(), type=OutlinedCode),
            why_no_code=why_no_code,
            measured=verified.models.get(model.name) if verified else None,
            why_not_measured=missing or f"verify:{target.name} stopped before it had this model's answers.",
            on_board=on_board.models.get(model.name) if on_board else None,
            placement=placements.get(model.name),
            quantised=msgspec.json.decode(model.int8_findings.read_bytes(), type=Findings) if is_quantised else None,
        )

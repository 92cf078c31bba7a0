"""Recovers the figures of a release that doit-edge 0.1.0 made, which has no `figures.json`."""

import json
from collections.abc import Callable
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.signature import c_prefix
from build_rules.deliver.compare.replay import replay
from build_rules.deliver.release import measure
from build_rules.deliver.release.figures import Figures, ModelFigures
from build_rules.deliver.release.manifest import Manifest, Source
from build_rules.platforms.memory.analysis import Analysis, analyse, breakdown
from build_rules.project.linux import LinuxTarget
from build_rules.project.sdks import owns_layout
from build_rules.project.target import Target

_SYMBOLS = {"arena_bytes": "arena", "weight_bytes": "weights"}
_TABLES = Source(
    "firmware/apps/builtin/edge_models.c.j2", "9fc173432af245dc53eedb06d527a524e7229d88a0e764f6d7d629967052d03d"
)


def recover(
    folder: Path, manifest: Manifest, target: Target | LinuxTarget, now: Figures, note: Callable[[str], None]
) -> Figures:
    note("an earlier doit-edge made the release, and stored no figures: these are read from its firmware")
    parts = json.loads((folder / "sbom.cdx.json").read_bytes())["components"]
    sources = {x["name"]: x["hashes"][0]["content"] for x in parts if x["type"] == "machine-learning-model"}
    if (folder / "bundle").is_dir():
        return measure.of_bundle(folder / "bundle", {name: ModelFigures({}, each) for name, each in sources.items()})
    elf = folder / "firmware.elf"
    symbols = breakdown((each for each in analyse(elf, regions=()).outside if not each.copy), "symbol")
    models = {}
    for name, source in sources.items():
        sizes = {key: symbols.get(f"{c_prefix(name)}_{part}") for key, part in _SYMBOLS.items()}
        models[name] = ModelFigures({key: size for key, size in sizes.items() if size}, source)
    if isinstance(target, LinuxTarget):
        return Figures(models=models)
    read = measure.of_image(folder, _in_regions(elf, manifest, target), target, models)
    if _can_run(manifest, target):
        try:
            read = replay(folder, manifest.settings, target, read, now)
            note("its firmware has run in the emulator, on today's test samples if it takes the same input")
        except EdgeError as error:
            note(f"its firmware does not run in the emulator: {error.what}")
    return read


def _can_run(manifest: Manifest, target: Target) -> bool:
    """Only the built-in app takes samples, and only that version's own has the tables that `replay` reads."""
    is_builtin = _TABLES in manifest.sources and not (manifest.settings.own_app or manifest.settings.sdk)
    return is_builtin and manifest.board == target.board_name


def _in_regions(elf: Path, manifest: Manifest, target: Target) -> Analysis | None:
    """The release does not name its regions, so those of today's build stand in, if they are of the same layout."""
    layouts = {sdk if owns_layout(sdk) else None for sdk in (manifest.settings.sdk, target.sdk)}
    if manifest.board != target.board_name or len(layouts) > 1:
        return None
    today = measure.analysis_of(target)
    analysis = analyse(elf, regions=today.regions)
    return analysis if {x.name for x in analysis.outside} <= {x.name for x in today.outside} else None

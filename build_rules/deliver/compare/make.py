"""The action of `compare:T`."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.base.result import Result
from build_rules.deliver.compare import text
from build_rules.deliver.compare.changes import Comparison, compare_models, side_by_side
from build_rules.deliver.compare.limits import broken_limits
from build_rules.deliver.compare.recovered import recover
from build_rules.deliver.compare.tables import view_of
from build_rules.deliver.release import figures
from build_rules.deliver.release import folder as folders
from build_rules.deliver.release.manifest import Manifest
from build_rules.deliver.release.measure import measure
from build_rules.deliver.tasks import Build
from build_rules.engine.doit_tasks import Run
from build_rules.engine.state import write_whole
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target


def compare(*, target: Target | LinuxTarget, run: Run, against: str | None, say: Callable[[str], None]) -> Result:
    """This runs even if `verify:T` has failed, since a model that misses a gate is one that needs explaining."""
    comment, data = target.output("compare.md"), target.output("compare.json")
    comment.unlink(missing_ok=True)
    data.unlink(missing_ok=True)
    build = Build(run, run.builder.graph.needs[f"compare:{target.name}"])
    comparison = comparison_of(target, build, against)
    view = view_of(comparison)
    write_whole(data, json_bytes(as_json(comparison)))
    write_whole(comment, text.markdown(view).encode())
    fix = f"mend the build, or change the limits under [compare]; to accept this build, run release:{target.name}"
    if failed := build.with_outcome("failed"):  # Such a build cannot be released.
        fix = f"first mend what {run.builder.narrator.name_of(failed[0].name)} reports"
    fault = EdgeError(
        f"this build fails its comparison with release {comparison.version}",
        where=target.file,
        details=comparison.faults,
        fix=fix,
    )
    return Result(f"{text.for_terminal(view)}\nwrote {comment.as_posix()}", fault=str(fault) * bool(comparison.faults))


def comparison_of(target: Target | LinuxTarget, build: Build, against: str | None) -> Comparison:
    folder = Path(against) if against else folders.DIST / target.name
    if not against and not folder.exists():
        fix = f"run release:{target.name} at the commit that you shipped, or name a release's folder with --against"
        raise EdgeError(f"there is no release in {folder.as_posix()}/ to compare with", fix=fix)
    manifest = folders.check(folder)
    is_linux, verify = isinstance(target, LinuxTarget), build.tasks.get(f"verify:{target.name}")
    missing = build.why_missing(target.output("bundle" if is_linux else "image.json"))
    if verify and not missing:
        missing = build.why_missing(target.output("verify.json"))
    if missing:
        raise EdgeError(f"there is nothing to compare: {missing}")
    after, notes = measure(target, has_verify=bool(verify)), list(_notes(target, manifest, has_verify=bool(verify)))
    if any(each.path == figures.FILE for each in manifest.artifacts):
        before = figures.read(folder / figures.FILE)
    else:
        before = recover(folder, manifest, target, after, notes.append)
    comparison = Comparison(
        target=target.name,
        version=manifest.version,
        totals=side_by_side(before.totals, after.totals),
        regions=side_by_side(before.regions, after.regions),
        models=list(compare_models(before.models, after.models)),
        is_linux=is_linux,
        notes=notes,
    )
    failed = [f"{verify.name} has failed"] if verify and verify.outcome == "failed" else []
    return replace(comparison, faults=[*failed, *broken_limits(comparison, target.compare)])


def _notes(target: Target | LinuxTarget, manifest: Manifest, *, has_verify: bool) -> Iterator[str]:
    if (manifest.target, manifest.board) != (target.name, target.board_name):
        yield f"the release is of the target {manifest.target}, for the board {manifest.board}"
    if not has_verify:
        yield "only a board can run this target, so only its sizes are compared"


def as_json(comparison: Comparison) -> dict[str, object]:
    models = {
        each.name: {
            "released_as": each.released_as,
            "removed": each.is_removed,
            **each.figures,
            "layers": [{"name": x.name, "kind": x.kind, "status": x.status, **x.figures} for x in each.layers],
            "answers": each.samples,
        }
        for each in comparison.models
    }
    return {
        "schema": 1,
        "ok": not comparison.faults,
        "release": comparison.version,
        **comparison.totals,
        "regions": comparison.regions,
        "models": models,
        "notes": view_of(comparison).notes,
        "faults": comparison.faults,
    }

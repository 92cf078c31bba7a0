"""The action of `report:T`."""

import json
from collections.abc import Callable
from datetime import datetime

from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.base.result import Result
from build_rules.deliver.compare.make import comparison_of
from build_rules.deliver.compare.tables import view_of
from build_rules.deliver.release.folder import DIST
from build_rules.deliver.report.memory import memory_of
from build_rules.deliver.report.models import models_of
from build_rules.deliver.report.page import Page, render
from build_rules.deliver.report.verified import read_verified, verified_earlier
from build_rules.deliver.tasks import NOT_RUN, Build
from build_rules.engine.doit_tasks import Run
from build_rules.engine.state import write_whole
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target


def report(*, target: Target | LinuxTarget, run: Run, against: str | None, say: Callable[[str], None]) -> Result:
    """Write the page, even if some of the tasks that it needs have failed."""
    verify, findings = f"verify:{target.name}", target.output("verify.json")
    goals = run.builder.graph.needs[f"report:{target.name}"]
    # A verify that needs a board is part of this build only if the command names it.
    build = Build(run, [*goals, *([verify] if run.builder.record_of(verify) else [])])
    memory = memory_of(target, build)
    build_id = memory.bundle.build_id if memory.bundle else _build_id_of_image(target, build)
    if verify in goals:
        missing = build.why_missing(findings)
        verified = None if missing else read_verified(findings)
    else:
        verified = verified_earlier(findings, build_id)
        missing = "" if verified else f"only a board can run it. Run `doit {verify} --port P`, and report again."
    # A microcontroller may be verified with a harness, which has its own build id.
    tested_id = verified.build_id if verified and not memory.bundle else build_id
    on_board = verified_earlier(target.output("verify-board.json"), tested_id)

    earlier = on_board if verify in goals else verified
    failed, left_out = build.with_outcome("failed"), build.with_outcome(NOT_RUN)
    warnings = []
    if earlier and not earlier.ok and not any(task.name == verify for task in failed):
        warnings = ["this build failed its last verify with a port:\n" + "\n".join(earlier.faults)]
    compared = None
    if against or (DIST / target.name).exists():
        try:
            compared = view_of(comparison_of(target, build, against))
        except (EdgeError, OSError) as error:
            warnings.append(f"there is no comparison with the release: {as_edge_error(error)}")
    page = Page(
        target=target.name,
        about=[*_about(target), *([f"build {build_id}"] if build_id else [])],
        written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
        is_linux=isinstance(target, LinuxTarget),
        memory=memory,
        models=list(models_of(target, build, verified, missing, on_board)),
        tasks=build.shown(),
        verified=verified,
        on_board=on_board,
        compared=compared,
        warnings=[
            *warnings,
            *(f"{run.builder.owner_of(task.name)}: {text}" for task in build.tasks.values() for text in task.warnings),
        ],
    )
    path = target.output("report.html")
    write_whole(path, render(page).encode())
    if failed:  # The failed tasks have already printed their errors and set doit's exit code.
        return Result(f"{path.as_posix()} explains the failure of {', '.join(task.name for task in failed)}")
    if left_out:
        fix = "leave out --single; or, if another task failed, give doit --continue"
        return Result(fault=f"{path.as_posix()} is incomplete, as {left_out[0].name} did not run\n  fix: {fix}")
    return Result(f"wrote {path.as_posix()}", tuple(warnings))


def _build_id_of_image(target: Target | LinuxTarget, build: Build) -> str:
    manifest = target.output("image.json")
    return "" if build.why_missing(manifest) else json.loads(manifest.read_bytes()).get("build_id", "")


def _about(target: Target | LinuxTarget) -> list[str]:
    if isinstance(target, LinuxTarget):
        return [target.board.description, f"backend {target.backend}"]
    clock = [] if target.sdk_owns_layout else [f"CPU at {target.cpu_mhz} MHz"]  # An SDK may set another clock.
    return [target.board.description, *clock, *([f"built with {target.sdk}"] if target.sdk else [])]

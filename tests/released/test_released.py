"""A project and a release of doit-edge 0.1.0 still work. README.md describes them."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

from build_rules.cli.main import main
from tests.deliver.release.repositories import Checkout, commit_all

FROZEN = Path(__file__).parent
RELEASE = FROZEN / "release"
MANIFEST = json.loads((RELEASE / "manifest.json").read_bytes())
BUILD_ID = json.loads((RELEASE / "image.json").read_bytes())["build_id"]
ANOTHER_DOIT_EDGE = r"the tools differ from .*\n(  .*\n)*  doit-edge: .*\n(  .*\n)*  fix: after an upgrade, run"


def copy_of(folder, top):
    shutil.copytree(folder, top / "project", symlinks=True)
    return Checkout(top)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The project after its first build with today's doit-edge. `printed` is that build's output."""
    project = copy_of(FROZEN / "project", tmp_path_factory.mktemp("released"))
    project.printed = project.doit("verify:reader", "flash:reader", "--port=virtual")
    return project


def test_the_frozen_files_have_the_hashes_that_the_release_recorded():
    recorded = {each["path"]: each["sha256"] for each in MANIFEST["sources"]}
    files = [path for path in (FROZEN / "project").rglob("*") if path.is_file()]
    found = {
        path.relative_to(FROZEN / "project").as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    shipped = {path for path in recorded if path.startswith(("firmware/runtime/", "firmware/apps/builtin/"))}
    assert found.keys() - recorded.keys() == {".gitattributes", ".gitignore", "doit-edge.lock"}
    assert {path: found.get(path) for path in recorded.keys() - shipped}.items() <= recorded.items()
    lock = (FROZEN / "project/doit-edge.lock").read_text()
    assert all(f'sha256 = "{tool["sha256"]}"' in lock for tool in MANIFEST["tools"])


def test_the_release_passes_its_check(capsys):
    assert main(["check-release", str(RELEASE)]) == 0
    assert re.match(r"reader v1\.0\.0 for mine: commit \w{40}; verified on the emulator\n", capsys.readouterr().out)


@pytest.mark.slow
def test_the_release_is_flashed_and_runs_with_nothing_built(tmp_path):
    project = copy_of(FROZEN / "project", tmp_path)
    output = project.doit("flash:reader", "--release", RELEASE, "--port", "virtual")
    assert f"reader {BUILD_ID} at 160 MHz: the digit is 1\n   edge: exit 0" in output
    assert project.outcomes() == {"flash:reader": "ran"}
    flash = (project / "build/reader/virtual-flash.bin").read_bytes()
    assert flash[0x1000:] == (RELEASE / "firmware.bin").read_bytes().rstrip(b"\xff")


@pytest.mark.slow
def test_the_project_builds_verifies_and_is_flashed(built):
    build_id = built.json("build/reader/image.json")["build_id"]
    assert f"reader {build_id} at 160 MHz: the digit is 1\n   edge: exit 0" in built.printed
    report = built.json("build/reader/verify.json")
    assert (report["ok"], list(report["models"])) == (True, ["digits", "conv2d"])
    assert report["models"]["digits"]["deployed"]["max_abs_error"] == 0


@pytest.mark.slow
def test_the_tuning_log_still_takes_effect(built, tmp_path):
    assert "reader.tuning.json gives the schedules of 1 of 5 kernels" in built.printed
    assert "out of date" not in built.printed
    untuned = copy_of(FROZEN / "project", tmp_path)
    (untuned / "targets/reader.tuning.json").unlink()
    untuned.doit("codegen:reader")
    with_log, without = (project.digests("build/reader/codegen") for project in (built, untuned))
    assert (with_log["conv2d.c"] != without["conv2d.c"], with_log["digits.c"] == without["digits.c"]) == (True, True)


@pytest.mark.slow
def test_the_old_lock_gives_one_warning_and_its_advice_leads_to_a_release(built, tmp_path):
    assert re.search(f"warning: {ANOTHER_DOIT_EDGE}", built.printed)
    assert built.printed.count("warning") == 1
    project = copy_of(built.folder, tmp_path)
    shutil.copytree(RELEASE, project / "dist/reader")
    commit_all(project.top)
    assert re.search(f"release:reader: {ANOTHER_DOIT_EDGE}", project.fails("release:reader"))
    assert "another doit-edge made this release" in project.edge("check-release", "dist/reader", "--rebuild", code=1)

    assert "doit-edge: " in project.edge("lock")
    commit_all(project.top)
    assert "warning" not in project.doit("release:reader", "--version", "1.0.1")
    assert project.json("dist/reader/manifest.json")["version"] == "1.0.1"

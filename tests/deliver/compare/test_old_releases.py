"""Releases of doit-edge 0.1.0 hold no figures. tests/released/README.md describes these two."""

import json
import shutil
import subprocess
import tarfile

import pytest

from build_rules.deliver.compare.recovered import recover
from build_rules.deliver.release import folder, measure
from build_rules.deliver.release.figures import Figures
from build_rules.platforms.memory.analysis import analyse
from build_rules.project.load import load_project
from tests.projects import REPOSITORY, Project

FROZEN = REPOSITORY / "tests/released"


def binutils(tool, *words):
    return subprocess.check_output([f"xtensa-lx106-elf-{tool}", *words, FROZEN / "release/firmware.elf"], text=True)


def test_memory_is_read_from_the_firmware_as_binutils_read_it(monkeypatch):
    monkeypatch.chdir(FROZEN / "project")
    (target,) = load_project([FROZEN / "project/build/generated"], strict=False).targets
    release = FROZEN / "release"
    monkeypatch.setattr(measure, "analysis_of", lambda _: analyse(release / "firmware.elf", regions=target.regions))
    found = recover(release, folder.check(release), target, Figures(), print)

    sections = [line.split()[1:] for line in binutils("size", "-A").splitlines() if line.startswith(".")]
    for region in target.regions:
        ends = [int(at) + int(size) - region.origin for size, at in sections if 0 <= int(at) - region.origin < 1 << 16]
        assert found.regions[region.name] == max(ends)
    assert found.totals["ram_bytes"] == sum(found.regions.values()) - found.regions["drom0_0_seg"]
    assert found.totals["flash_bytes"] == sum(
        (release / f"{part}.bin").stat().st_size for part in ("boot", "weights", "constants")
    )
    sizes = {line.split()[-1]: line.split()[1] for line in binutils("nm", "-S").splitlines()}
    assert {name: each.figures for name, each in found.models.items()} == {
        name: {"arena_bytes": int(sizes[f"{name}_arena"], 16), "weight_bytes": int(sizes[f"{name}_weights"], 16)}
        for name in ("digits", "conv2d")
    }


@pytest.mark.slow
def test_the_built_in_app_is_run_for_its_time_and_answers(tmp_path):
    """The release's own verify counted 129,405 instructions at 160 MHz, and found every digit."""
    project = Project(tmp_path / "project")
    shutil.copytree(FROZEN / "project/models", project / "models")
    with tarfile.open(FROZEN / "builtin.tar") as archive:
        archive.extractall(project / "dist", filter="data")
    project.add_target("esp32", ["digits"], 'cpu_mhz = 40\n[compare]\nmax_slowdown = "10%"\nmax_changed_samples = 0')
    project.fails("compare:esp32")
    found = json.loads((project / "build/esp32/compare.json").read_text())
    model = found["models"]["digits"]
    assert (model["instructions"]["before"], model["accuracy"]["before"]) == (129_405, 1)
    assert (model["answers"]["compared"], model["answers"]["changed"]) == (10, [])
    assert model["estimated_microseconds"]["before"] == pytest.approx(1370, rel=0.05)
    assert ["max_slowdown" in fault for fault in found["faults"]] == [True]

"""Releases, as a user makes and checks them."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from build_rules.devices import loader_port
from build_rules.devices.esp32.virtual_chip import Loader
from tests.projects import DODO, Project
from tests.release.repositories import COMMIT_TIME, commit_all, git

pytestmark = pytest.mark.slow

APP = """
    #include <stdio.h>
    #include "described.h"
    #include "greeting.h"
    int main(void) { printf("%s %s from %s at %s %s\\n", GREETING, DESCRIBED, __FILE__, __DATE__, __TIME__); }
    __attribute__((used)) static const char edited[] = __TIMESTAMP__;
"""
DESCRIBING = r"""
import subprocess
from pathlib import Path


def describe():
    words = subprocess.run(["git", "describe", "--tags", "--dirty"], capture_output=True, text=True).stdout.strip()
    Path("app/described.h").write_text(f'#define DESCRIBED "{words}"\n')
"""
TASK = """
from describing import describe


def task_describe():
    return {"actions": [describe], "targets": ["app/described.h"]}
"""


class Checkout(Project):
    """A project that is a sub-folder of its repository."""

    def __init__(self, top, cache):
        self.top, self.folder, self.cache = top, top / "project", cache

    def clone(self, top, cache=None):
        git(self.top, "clone", "-q", ".", top)
        return Checkout(top, cache or self.cache)

    def edge(self, *words, code=0):
        command = [sys.executable, "-m", "build_rules", *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, env=self.environment(), capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stdout + done.stderr
        return done.stdout + done.stderr

    def environment(self, **extra):
        return super().environment(**{"SOURCE_DATE_EPOCH": ""} | extra)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its app uses the time, its own path, a folder beside the project, and a header that a plain task writes."""
    home = tmp_path_factory.mktemp("released")
    project = Checkout(home / "top", home / "cache").add_example()
    project.add_target("esp32", ["digits"], 'app = "../app"\ninclude = ["../../lib"]')
    project.write("dodo.py", DODO + TASK)
    project.write("describing.py", DESCRIBING)
    project.write("app/main.c", APP)
    project.write("../lib/greeting.h", '#define GREETING "hello"\n')
    project.write("../README", "No input of the build.\n")
    project.write(".gitignore", "/build/\n/dist/\n.doit.db*\n__pycache__/\n/app/described.h\n")
    project.edge("lock")
    commit_all(project.top)
    git(project.top, "tag", "v1.2.0")
    assert "warning" not in project.doit("release")
    return project


@pytest.fixture
def clone(released, tmp_path):
    """It shares the store, so only a second build costs anything."""
    return released.clone(tmp_path / "clone")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_another_clone_with_an_empty_cache_gives_the_same_bytes(released, tmp_path):
    other = released.clone(tmp_path / "another 目录", cache=tmp_path / "cache")
    other.write("../README", "Edited.\n")
    git(other.top, "stash")
    other.doit("-n", "2", "release:esp32", env={"TZ": "Asia/Tokyo"}, umask=0o027)
    assert other.tasks_that("restored") == set()
    assert other.digests("dist") == released.digests("dist")
    assert b"app/main.c\0" in (other / "dist/esp32/firmware.bin").read_bytes()


def test_the_manifest_has_the_commit_and_every_hash(released):
    manifest, dist = released.json("dist/esp32/manifest.json"), released.digests("dist/esp32")
    commit = git(released.top, "rev-parse", "HEAD").strip()
    assert manifest["git"] == {"commit": commit, "dirty": False, "uncommitted": [], "outside": []}
    assert [manifest[key] for key in ("schema", "version", "time", "verified")] == [1, "v1.2.0", COMMIT_TIME, True]
    assert manifest["verification"] == {"ran_on": "emulator", "firmware": "harness"}

    sources = {each["path"]: each["sha256"] for each in manifest["sources"]}
    own = git(released.folder, "ls-files", "d*.py", "app", "targets", "models/digits[.-]*").split()
    assert {path: sources.get(path) for path in own} == {path: sha256(released / path) for path in own}
    assert sha256(released / "../lib/greeting.h") in sources.values()
    assert "firmware/boards/esp32/start.S" in sources
    assert "app/described.h" not in sources

    unlisted = {"manifest.json", "SHA256SUMS", "esp32.tar"}
    assert {each["path"]: each["sha256"] for each in manifest["artifacts"]} == {
        path: digest for path, digest in dist.items() if path not in unlisted
    }
    for name in ("firmware.bin", "firmware.elf"):
        assert dist[name] == sha256(released / "build/esp32" / name)
    tools = {each["name"]: each["sha256"] for each in manifest["tools"]}
    assert {"doit-edge", "python", "apache-tvm", "xtensa-lx106-elf-gcc", "esptool"} <= tools.keys()
    assert all(re.fullmatch("[0-9a-f]{64}", digest) for digest in tools.values())
    with tarfile.open(released / "dist/esp32/esp32.tar") as archive:
        assert {(each.mtime, each.uid, each.uname) for each in archive} == {(COMMIT_TIME, 0, "")}
    assert str(released.top).encode() not in (released / "dist/esp32/esp32.tar").read_bytes()


def test_the_sbom_is_valid_and_has_the_model_and_the_libraries(released):
    text = (released / "dist/esp32/sbom.cdx.json").read_text()
    validator = JsonStrictValidator(SchemaVersion.V1_6)
    assert validator.validate_str(text) is None
    assert validator.validate_str(text.replace("machine-learning-model", "model")) is not None
    parts = {each["name"]: each for each in json.loads(text)["components"]}
    assert parts["digits"]["hashes"][0]["content"] == sha256(released / "models/digits.tflite")
    libgcc = subprocess.check_output(["xtensa-lx106-elf-gcc", "-print-libgcc-file-name"], text=True).strip()
    assert parts["libgcc"]["hashes"][0]["content"] == sha256(released / libgcc)
    assert parts["picolibc"]["version"]


def test_the_instructions_flash_a_chip_with_esptool_alone(released):
    dist, flash = released / "dist/esp32", bytearray(b"\xff" * (4 << 20))
    (line,) = re.findall(r"^    (esptool .*)", (dist / "FLASHING.md").read_text(), re.M)
    with loader_port.serve(Loader, flash) as port:
        command = [sys.executable, "-m", *shlex.split(line.replace("PORT", port))]
        subprocess.run(command, cwd=dist, check=True, capture_output=True)
    image = (dist / "firmware.bin").read_bytes()
    assert flash[0x1000 : 0x1000 + len(image)] == image


def test_flash_takes_the_releases_bytes_and_builds_nothing(released, clone):
    shutil.copytree(released / "dist/esp32", clone / "kept")
    clone.add_target("esp32", ["digits"])  # The project has moved on, and has no app any more.
    output = clone.doit("flash:esp32", "--release", "kept", "--port", "virtual")
    assert "hello v1.2.0 from app/main.c at Jan  1 1970 00:00:00" in output
    assert clone.outcomes() == {"flash:esp32": "ran"}
    flashed = (clone / "build/esp32/virtual-flash.bin").read_bytes()
    assert flashed[0x1000:] == (clone / "kept/firmware.bin").read_bytes().rstrip(b"\xff")

    clone.add_target("other", ["digits"])
    assert "this is a release of esp32" in clone.fails("flash:other", "--release", "kept", "--port", "virtual")
    data = bytearray((clone / "kept/constants.bin").read_bytes())
    data[100] ^= 1
    clone.write("kept/constants.bin", bytes(data))
    assert "constants.bin has changed" in clone.edge("check-release", "kept", code=1)
    assert "constants.bin has changed" in clone.fails("flash:esp32", "--release", "kept", "--port", "virtual")
    assert (clone / "build/esp32/virtual-flash.bin").read_bytes() == flashed


def test_a_release_is_rebuilt_from_its_own_sources_only(released, clone):
    assert "reproduced esp32 v1.2.0 byte for byte" in clone.edge("check-release", released / "dist/esp32", "--rebuild")
    assert not (clone / "dist").exists()
    clone.write("describing.py", DESCRIBING + "# Edited.\n")
    output = clone.edge("check-release", released / "dist/esp32", "--rebuild", code=1)
    assert "describing.py has changed" in output
    assert git(clone.top, "rev-parse", "HEAD").strip() in output


def test_a_rebuild_notices_other_bytes_from_the_same_sources(released, clone):
    git(clone.top, "tag", "-a", "-m", "This changes what git describes", "v9")
    output = clone.edge("check-release", released / "dist/esp32", "--rebuild", code=1)
    assert "firmware.bin differs" in output


def test_uncommitted_inputs_are_refused_unless_allowed(clone):
    clone.write("../lib/greeting.h", '#define GREETING "hi"\n')
    clone.write("app/new.h", "")
    output = clone.fails("release:esp32")
    assert "../lib/greeting.h is changed\n  app/new.h is not in git\n" in output
    assert not (clone / "dist").exists()
    assert "SOURCE_DATE_EPOCH" in clone.fails("release", "--allow-dirty", env={"SOURCE_DATE_EPOCH": "today"})
    clone.doit("release", "--allow-dirty", env={"SOURCE_DATE_EPOCH": "1234"})
    manifest = clone.json("dist/esp32/manifest.json")
    assert (manifest["version"], manifest["time"]) == ("v1.2.0-dirty", 1234)
    assert manifest["git"]["uncommitted"] == ["../lib/greeting.h", "app/new.h"]


@pytest.mark.parametrize(
    ("file", "addition", "check"),
    [
        ("targets/esp32.toml", '[memory]\nbudget = { dram0_0_seg = "1K" }', "memory:esp32"),
        ("models/digits.toml", "[verify]\nmin_accuracy = 1.0", "verify:esp32"),
    ],
)
def test_a_failed_check_leaves_no_release(clone, file, addition, check):
    clone.write(file, (clone / file).read_text().partition("[verify]")[0] + f"\n{addition}\n")
    clone.fails("release:esp32", "--allow-dirty")
    assert clone.tasks_that("failed") == {check}
    assert not (clone / "dist").exists()


def test_a_project_outside_git_can_release(clone):
    shutil.rmtree(clone.top / ".git")
    assert "not in git" in clone.doit("release:esp32", "--version", "2.0")
    manifest = clone.json("dist/esp32/manifest.json")
    assert (manifest["git"], manifest["version"], manifest["time"]) == (None, "2.0", 315532800)


def test_other_tools_warn_in_a_build_and_fail_a_release(clone):
    locked = (clone / "doit-edge.lock").read_text()
    clone.write("doit-edge.lock", re.sub(r'(name = "numpy"\nversion = )".*"', r'\1"1.0"', locked))
    commit_all(clone.top)
    assert re.search(r"warning: the tools differ.*\n  numpy: \S+ here, and 1\.0 in the lock", clone.doit())
    assert re.search(r"release:esp32: the tools differ.*\n  numpy", clone.fails("release"))
    clone.edge("lock", "--add")
    assert (clone / "doit-edge.lock").read_text().count('name = "numpy"') == 2
    assert "warning" not in clone.doit()
    clone.edge("lock")
    assert (clone / "doit-edge.lock").read_text() == locked
    clone.write("doit-edge.lock", f"<<<<<<< HEAD\n{locked}")
    assert "merge conflict" in clone.doit()


def test_a_random_step_is_named_although_every_cache_has_its_result(released, clone, tmp_path):
    shutil.copytree(released / "dist", clone / "dist")
    clone.write("salting.py", 'import os\ndef salt(header): header.write_text(f"// {os.urandom(8).hex()}")\n')
    steps = 'steps=[Step("salt", "salting:salt", outputs={"header": "app/salt.h"})]'
    clone.write("dodo.py", "from build_rules import Step\n" + DODO.replace("()", f"({steps})") + TASK)
    (tmp_path / "remote").mkdir()
    output = clone.fails("release", "--allow-dirty", env={"DOIT_EDGE_REMOTE_CACHE": os.fspath(tmp_path / "remote")})
    assert "salt is the first step that differs, in app/salt.h" in output
    assert (clone / "app/salt.h").read_text() in output
    assert clone.digests("dist") == released.digests("dist")

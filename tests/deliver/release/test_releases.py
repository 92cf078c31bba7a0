"""Releases, as a user makes and checks them."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from build_rules.platforms.devices import loader_port
from build_rules.platforms.espressif.virtual_chip import Loader
from tests.deliver.release.repositories import COMMIT_TIME, DESCRIBING, TASK, Checkout, git
from tests.projects import DODO

pytestmark = pytest.mark.slow

APP = """
    #include <stdio.h>
    #include "described.h"
    #include "greeting.h"
    int main(void) { printf("%s %s from %s at %s %s\\n", GREETING, DESCRIBED, __FILE__, __DATE__, __TIME__); }
    __attribute__((used)) static const char edited[] = __TIMESTAMP__;
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its app uses the time, its own path, a folder beside the project, and a header that a plain task writes."""
    project = Checkout(tmp_path_factory.mktemp("released") / "top").add_example()
    project.add_target("esp32", ["digits"], 'app = "../app"\ninclude = ["../../lib"]')
    project.write("dodo.py", DODO + TASK)
    project.write("describing.py", DESCRIBING)
    project.write("app/main.c", APP)
    project.write("../lib/greeting.h", '#define GREETING "hello"\n')
    project.write("../README", "No input of the build.\n")
    project.lock_and_tag()
    assert "warning" not in project.doit("release")
    return project


@pytest.fixture
def clone(released, tmp_path):
    return released.clone(tmp_path / "clone")


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_another_clone_gives_the_same_bytes(released, tmp_path):
    """It shares the store, but what ships is from its second build, which has none. doit gives "=" a meaning."""
    other = released.clone(tmp_path / "another=目录")
    (temporary := tmp_path / "lr=0.1").mkdir()
    other.write("../README", "Edited.\n")
    git(other.top, "stash")
    other.doit("-n", "2", "release:esp32", env={"TZ": "Asia/Tokyo", "TMPDIR": str(temporary)}, umask=0o027)
    assert other.digests("dist") == released.digests("dist")
    assert b"app/main.c\0" in (other / "dist/esp32/firmware.bin").read_bytes()


def test_the_manifest_has_the_commit_and_every_hash(released):
    manifest, dist = released.json("dist/esp32/manifest.json"), released.digests("dist/esp32")
    commit = git(released.top, "rev-parse", "HEAD").strip()
    assert manifest["git"] == {"commit": commit, "dirty": False, "uncommitted": [], "outside": []}
    assert [manifest[key] for key in ("schema", "version", "time", "verified")] == [1, "v1.2.0", COMMIT_TIME, True]
    assert manifest["verification"] == {"ran_on": "emulator", "firmware": "harness", "extra_ram_bytes": 0}

    sources = {each["path"]: each["sha256"] for each in manifest["sources"]}
    own = git(released.folder, "ls-files", "d*.py", "app", "targets", "models/digits[.-]*").split()
    assert {path: sources.get(path) for path in own} == {path: sha256(released / path) for path in own}
    assert sha256(released / "../lib/greeting.h") in sources.values()
    assert {"firmware/boards/esp32/board.c", "firmware/shared/xtensa/start.S"} <= set(sources)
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

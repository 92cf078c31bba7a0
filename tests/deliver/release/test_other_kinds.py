"""Releases of a Linux bundle that nothing here can run, and of firmware that an SDK builds. Both vendors are mocks."""

import json
import shutil
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.backends.nncase.bench import BY_CHANNEL, Bench, pixels
from tests.deliver.cards import project_for_a_card
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow


def components(project, target):
    text = (project / f"dist/{target}/sbom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    return {each["name"]: each for each in json.loads(text)["components"]}


def test_a_bundle_for_a_card_is_released_unverified_and_flashed(tmp_path):
    project, neuware = project_for_a_card(tmp_path)
    (temporary := tmp_path / "lr=0.1").mkdir()  # Zig's -ffile-prefix-map gives "=" a meaning too.
    assert '"verified": false' in project.doit("release", env={"NEUWARE_HOME": str(neuware), "TMPDIR": str(temporary)})
    manifest = project.json("dist/card/manifest.json")
    assert (manifest["verified"], manifest["verification"]) == (False, None)
    assert "neuware" in [tool["name"] for tool in manifest["tools"]]
    assert {"m", "libcnrt.so", "libjpeg-turbo"} <= components(project, "card").keys()
    assert project.digests("dist/card/bundle") == project.digests("build/card/bundle")
    assert "only its sizes are compared" in project.doit("compare", env={"NEUWARE_HOME": str(neuware)})
    size = (project / "dist/card/bundle/bin/edge").stat().st_size
    assert project.json("build/card/compare.json")["regions"]["bin/edge"] == {"before": size, "after": size}

    shutil.rmtree(project / "build")
    loadable = {"LD_LIBRARY_PATH": str(neuware / "lib64")}
    (project / "dist/card/bundle/bin/edge").chmod(0o644)  # As after a zip file.
    project.doit("flash:card", "--release", "dist/card", "--port", tmp_path / "board", env=loadable)
    assert project.digests(tmp_path / "board/current") == project.digests("dist/card/bundle")


def test_an_sdks_firmware_is_built_twice_by_the_sdk(tmp_path):
    project = Bench(tmp_path / "project")
    project.declare(project.convolution(), pixels(), BY_CHANNEL)
    project.target('sdk = "kendryte"\napp = "../my app"')
    project.write("my app/main.c", "const char *volatile made = __FILE__ __TIME__;\nint main(void) { return *made; }")
    env = {
        "DOIT_EDGE_KENDRYTE_SDK": str(REPOSITORY / "tests/backends/nncase/stand_in_sdk"),
        "DOIT_EDGE_KENDRYTE_TOOLCHAIN": str(Path(shutil.which("riscv64-unknown-elf-gcc")).parent),
    }
    project.doit("release", env=env)
    assert project.json("dist/k/manifest.json")["settings"]["sdk"] == "kendryte"
    assert project.json("dist/k/figures.json")["totals"]["ram_bytes"] > 0
    assert {"m", "libkendryte.a"} <= components(project, "k").keys()
    assert "kflash --port PORT --iomode dio firmware.kfpkg" in (project / "dist/k/FLASHING.md").read_text()

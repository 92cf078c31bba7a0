"""A target whose arena fits only in PSRAM is released and reported, and both say how it was verified."""

import pytest

from build_rules.cli.main import main
from tests.deliver.sdks.bench import Bench
from tests.verify.test_self_test import too_large

pytestmark = pytest.mark.slow


def test_the_manifest_the_instructions_and_the_report_name_the_added_ram(browser, tmp_path, capsys):
    project = Bench(tmp_path / "project")
    project.write("models/m.tflite", too_large())
    project.add_target("t", ["m"], 'sdk = "esp-idf"\n[memory]\narena_section = "psram"')
    project.doit("release:t", "report:t")
    (arena,) = project.regions["extern_ram_seg"]["largest"]
    manifest = project.json("dist/t/manifest.json")
    added = manifest["verification"]["extra_ram_bytes"]
    assert (manifest["verified"], arena["name"]) == (True, "m_arena")
    assert 64 * 64 * 128 <= arena["size"] <= added <= arena["size"] + 256  # The emulator's has guard bytes.

    sentence = f"on the emulator, with {added:,} bytes more RAM than the chip has"
    assert sentence in (project / "dist/t/FLASHING.md").read_text()
    assert main(["check-release", str(project / "dist/t")]) == 0
    assert sentence in capsys.readouterr().out
    browser.open(project / "build/t/report.html")
    assert browser.text("#verdict") == "✓ Models verified in an emulator with more RAM"
    assert f"the emulator has {added:,} bytes more" in browser.text("#warnings")

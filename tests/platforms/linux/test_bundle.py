"""From a model to a bundle, and its program under QEMU."""

import hashlib
import re
import shutil
import subprocess

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image

from build_rules.deliver.release import libraries as sbom
from build_rules.platforms.linux.decoders import PNG_SOURCES
from build_rules.platforms.linux.launcher import under_qemu
from build_rules.platforms.linux.manifest import read_manifest
from build_rules.tools.environments import tools_folder
from tests.platforms.linux.conftest import Bench

pytestmark = pytest.mark.slow

SEVEN = "models/digits-test/seven/0044.png"


def test_verify_runs_it_under_qemu_and_claims_no_time(arm):
    assert "under qemu-aarch64, as a cortex-a53" in arm.doit("verify:t")
    report = arm.json("build/t/verify.json")
    assert (report["ok"], report["ran_on"], report["firmware"]) == (True, "emulator", "shipped")
    assert report["build_id"] == read_manifest(arm.bundle).build_id
    assert (report["models"]["digits"]["samples"], report["models"]["digits"]["microseconds"]) == (100, None)


def test_infer_and_the_program_itself_agree_with_litert(arm, tmp_path):
    litert = Interpreter(str(arm / "models/digits.tflite"), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    pixels = np.asarray(Image.open(arm / SEVEN), np.int16).reshape(1, 8, 8, 1)
    litert.set_tensor(litert.get_input_details()[0]["index"], (pixels - 128).astype(np.int8))
    litert.invoke()
    expected = litert.get_tensor(litert.get_output_details()[0]["index"])

    arm.doit("infer:t", "--input", SEVEN, "--output", tmp_path / "y.npz")
    inferred = np.load(tmp_path / "y.npz")["output_0"]
    np.testing.assert_allclose(inferred, expected, atol=1)

    moved = shutil.copytree(arm.bundle, tmp_path / "另一个 place")
    with under_qemu(moved, read_manifest(moved).platform) as launcher:
        words = ["bin/edge", "--top", "2", "--runs", "3", "--output", tmp_path / "y.bin", arm / SEVEN]
        printed = subprocess.run(launcher.command(words), capture_output=True, text=True, check=True).stdout
    assert re.fullmatch(
        r'.*png: [\d.]+ ms\n +[\d.]+  class 7 "seven"\n.*class.*\n  3 further runs: median.*\n', printed
    )
    assert (tmp_path / "y.bin").read_bytes() == inferred.tobytes()


def test_the_manifest_lists_every_file_and_library(arm):
    manifest = read_manifest(arm.bundle)
    listed = {file.path: file.sha256 for file in manifest.files}
    listed["bundle.json"] = hashlib.sha256((arm.bundle / "bundle.json").read_bytes()).hexdigest()
    assert listed == arm.digests("build/t/bundle")
    decoder, *static = manifest.libraries
    assert [(each.name, each.linked) for each in static] == [("libpng", "statically"), ("zlib", "statically")]
    headers = PNG_SOURCES.folder / "include"
    assert f'PNG_LIBPNG_VER_STRING "{static[0].version}"' in (headers / "png.h").read_text()
    assert f'ZLIB_VERSION "{static[1].version}"' in (headers / "zlib.h").read_text()
    in_sbom = {each.name: each.linked for each in sbom.find({"bundle/bundle.json": arm.bundle / "bundle.json"})}
    assert (in_sbom["libpng"], in_sbom["zlib"]) == ("statically", "statically")
    assert f"{decoder.name} version {decoder.version}".encode() in (arm.bundle / decoder.files[0]).read_bytes()
    assert set(manifest.board_libraries) <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}
    assert [file["arch"] for file in arm.json("build/t/memory.json")["files"]] == ["aarch64"] * 2


def test_another_folder_and_store_give_the_same_bytes(arm, tmp_path):
    other = Bench(tmp_path / "a b=c" / "项目", arm.board, cache=tmp_path / "empty store")
    other.doit("image:t")
    assert not other.tasks_that("restored")
    ours = other.digests("build/t")
    assert ours == {name: digest for name, digest in arm.digests("build/t").items() if name in ours}
    for name in ours:
        assert str(tools_folder()).encode() not in (other / "build/t" / name).read_bytes(), name


def test_a_cpu_that_the_compiler_does_not_know_is_named(arm, tmp_path):
    project = arm.twin(tmp_path / "project")
    project.set_target('cpu = "ftc664"')
    assert 'knows no aarch64 CPU "ftc664"' in project.fails("_compile:t:runtime")

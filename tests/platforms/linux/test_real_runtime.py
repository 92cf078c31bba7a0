"""The corpus's MobileNet with LiteRT's own library, for the Phytium Pi."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from build_rules.model.convert.interpreters import invoke_litert, litert_interpreter
from build_rules.model.convert.tflite_edit import edit_tflite
from build_rules.platforms.linux.launcher import under_qemu
from build_rules.platforms.linux.manifest import read_manifest
from tests.compiler.onnx_models import node, save_onnx
from tests.corpus import corpus
from tests.interpreted import running
from tests.platforms.linux.conftest import Bench
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow

MODEL, LABELS = "coral/mobilenet_v1_0.25_128_quant.tflite", "coral/imagenet_labels.txt"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Bench(tmp_path_factory.mktemp("mobilenet") / "project", "phytium-pi")
    source, labels = (json.dumps(str(corpus(name))) for name in (MODEL, LABELS))
    project.write("models/net.toml", f"source = {source}\nlabels = {labels}\n")
    return project


def test_the_program_gives_a_photograph_the_label_that_litert_gives_it_here(project):
    photo, litert = corpus("coral/grace_hopper.bmp"), Interpreter(str(corpus(MODEL)))
    litert.allocate_tensors()
    pixels = np.asarray(Image.open(photo).resize((128, 128), Image.Resampling.BILINEAR))
    litert.set_tensor(litert.get_input_details()[0]["index"], pixels[None])
    litert.invoke()
    best = litert.get_tensor(litert.get_output_details()[0]["index"]).argmax()

    project.set_target(models='["net"]')
    project.doit("image:t")
    with under_qemu(project.bundle, read_manifest(project.bundle).platform) as launcher:
        printed = subprocess.check_output(launcher.command(["bin/edge", "--top", "1", photo]), text=True)
    assert printed.endswith(f'class {best} "{corpus(LABELS).read_text().splitlines()[best]}"\n')


def test_uint8_sums_are_rounded_as_finely_as_the_reference_kernels_do(project):
    """XNNPACK's kernels for Arm round one in seven of this layer's outputs the other way."""
    first = Path(shutil.copyfile(corpus(MODEL), project / "models/first.tflite"))
    with edit_tflite(first) as model:
        graph = model.subgraphs[0]
        graph.operators, graph.outputs = graph.operators[:1], graph.operators[0].outputs
    pixels = np.asarray(Image.open(corpus("coral/grace_hopper.bmp")).resize((128, 128)))[None]
    project.set_target(models='["first"]')
    project.doit("image:t")
    with running(project, "t", ["first"]) as run:
        assert np.mean(run("first", pixels)[0] != invoke_litert(litert_interpreter(first), [pixels])[0]) < 0.01


def test_the_settings_that_the_docs_give_for_debian_11_build(project):
    page = (REPOSITORY / "docs/phytium-pi.md").read_text()
    save_onnx(project / "models", [node("Neg", "x", "y")], {"x": [1, 2]}).rename(project / "models/negative.onnx")
    project.set_target(re.search(r"For Debian 11.*?```toml\n(.*?)```", page, re.S)[1], models='["negative"]')
    project.doit("memory:t")
    assert project.json("build/t/memory.json")["platform"].items() >= {"glibc": "2.31", "glibcxx": "3.4.28"}.items()


def test_an_old_glibc_fails_at_the_check_with_the_library_and_its_version(project):
    project.set_target('glibc = "2.31"\nglibcxx = "3.4.28"', models='["net"]')
    assert "memory:t: lib/libLiteRt.so needs GLIBC_2.34, and the board has glibc 2.31" in project.fails("image:t")
    assert project.tasks_that("failed") == {"memory:t"}

"""Each tutorial works as it is written."""

import re
import shutil
import subprocess

import pytest

from tests.corpus import corpus
from tests.jobs import stand_ins
from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page(name):
    return (REPOSITORY / f"docs/tutorials/{name}.md").read_text(encoding="utf-8")


def shape(text):
    """The text without its numbers and its alignment."""
    return re.sub(r"\d+(?:[.,]\d+)*", "N", " ".join(text.split()))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    (project / "dodo.py").unlink()
    return project


@pytest.fixture
def follow(project, shell):
    def follow(text):
        """Write the page's files, run its commands, and compile its C. The quoted output may differ in its numbers."""
        output = ""
        for language, code in BLOCK.findall(text):
            if language == "sh":
                code = re.sub(r"(?m)^doit-edge setup .*", "", code)  # tests/debian-packages.txt has those packages.
                output = shell(project, "exec 2>&1\n" + code.replace("# Fails.", "&& exit 1; true"))
            elif language == "c":
                (headers,) = project.folder.glob("build/*/export/include")
                command = ["gcc", "-fsyntax-only", "-Wall", "-Werror", "-I", headers, "-xc", "-"]
                subprocess.run(command, input=code, text=True, check=True)
            elif language:
                project.write(code.split()[1], code)
            else:
                assert [line for line in code.splitlines() if shape(line) not in shape(output)] == [], output

    return follow


def test_a_wake_word(project, follow):
    for name in ("okay_nabu.json", "okay_nabu.tflite"):
        shutil.copy(corpus(f"micro-wake-word/{name}"), project.folder)
    for name in ("okay_nabu", "other"):
        shutil.copytree(corpus(f"micro-wake-word/{name}"), project / f"test/{name}")
    follow(page("wake-word"))
    assert project.json("build/esp32s3/verify.json")["models"]["okay_nabu"]["triggers"]["hits"] == 3


def test_a_camera_classifier(project, follow):
    stand_ins.add_photos(project.folder)
    stand_ins.add_classifier(project.folder)
    follow(page("camera-classifier"))


def test_a_detector(project, follow):
    stand_ins.add_photos(project.folder)
    stand_ins.add_detector(project.folder)
    follow(page("detector"))
    assert project.json("build/esp32s3/verify.json")["models"]["yolox"]["boxes"] == {"source": 3, "kept": 3, "added": 0}
    assert len(list(project.folder.glob("drawn/*.png"))) == 3


def test_gestures_and_their_retrained_model(project, follow):
    stand_ins.add_gestures(project.folder)
    # The CNN is ONNX here, since TensorFlow is slow to start.
    follow(page("gestures").replace("cnn.keras", "cnn.onnx").replace("in tensorflow", "in onnxruntime"))
    assert project.json("build/cnn/verify.json")["models"]["cnn"]["accuracy"] == 1
    follow(page("retrained-model"))
    assert project.json("dist/nucleo-f446re/manifest.json")["version"] == "v1.1"

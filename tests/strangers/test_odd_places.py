"""One project with every awkward name and link, on which the tasks that are offered on Windows run without POSIX."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.projects import REPOSITORY, Project
from tests.strangers import WITHOUT_POSIX

pytestmark = pytest.mark.slow

MODEL, TARGET = "my-model v2.1", "我的 板"
ENV = {"PYTHONPATH": os.pathsep.join(map(str, [WITHOUT_POSIX, REPOSITORY]))}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=os.environ | ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The model, its test set, build/ and the project itself are links."""
    top = tmp_path_factory.mktemp("odd")
    real, elsewhere = top / "我的 项目 (2)", top / "别处 x"
    shutil.copytree(REPOSITORY / "models/digits-test/seven", elsewhere / "data/七")
    model = shutil.copy(REPOSITORY / "models/digits.tflite", elsewhere / f"{MODEL}.tflite")
    run(sys.executable, "-m", "build_rules", "init", real, "--board", "esp32c3", "--model", model, cwd=top)
    (elsewhere / "out").mkdir()
    (real / "models" / model.name).unlink()
    for link, to in {
        f"models/{model.name}": model,
        "models/测试 集": elsewhere / "data",
        "build": elsewhere / "out",
    }.items():
        (real / link).symlink_to(to)
    (real / "targets/esp32c3.toml").rename(real / f"targets/{TARGET}.toml")
    (top / "link").symlink_to(real)

    project = Project(top / "link", cache=top / "缓存 store")
    project.forks = False
    project.write("models/标签.txt", "\r\n".join("零一二三四五六七八九").encode("utf-8-sig"))
    toml = f"source = '{model.name}'\nlabels = '标签.txt'\ninput.range = [0, 1]\ndata.test = '..\\models\\测试 集'\n"
    project.write(f"models/{MODEL}.toml", toml.replace("\n", "\r\n").encode("utf-8-sig"))
    return project


def test_it_flashes_and_verifies_from_a_sub_folder(project):
    output = project.doit("-k", f"flash:{TARGET}", f"verify:{TARGET}", "--port", "virtual", cwd="models", env=ENV)
    assert 'correctly: it is class 7 "七"' in output
    assert project.json(f"build/{TARGET}/verify.json")["models"][MODEL]["samples"] == 10
    assert (project / "build").is_symlink()


def test_it_exports(project):
    project.doit(f"export:{TARGET}", env=ENV)
    assert "int my_model_v2_1_run(void)" in (project / f"build/{TARGET}/export/include/my_model_v2_1.h").read_text()


def test_the_memory_command_reads_its_firmware(project):
    project.doit(f"memory:{TARGET}", env=ENV)
    words = ["memory", "firmware.elf", "--ld", "link/firmware.ld", "--json"]
    report = run(sys.executable, "-m", "build_rules", *words, cwd=project / f"build/{TARGET}")
    built = project.json(f"build/{TARGET}/memory.json")["regions"]
    assert [each["used"] for each in json.loads(report)["regions"]] == [each["used"] for each in built] != []


def test_git_ignores_build_although_it_is_a_link(project):
    run("git", "init", cwd=project.folder)
    assert run("git", "check-ignore", "build", cwd=project.folder) == "build\n"

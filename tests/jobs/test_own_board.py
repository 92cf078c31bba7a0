"""A board that a project adds as a folder. Its header makes the models misbehave, for `verify` to catch."""

import re
import shutil

import pytest

from build_rules.project.firmware import SHIPPED
from tests.backends.nncase.emit import handmade
from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

HEADER = """
    #ifndef __ASSEMBLER__
    extern unsigned char m_arena[];
    int honest_run(void);
    int m_run(void) {
        char room[3000], *volatile frame = room;
        frame[0] = 0;
        %s;
        return honest_run() + frame[0];
    }
    #define m_run honest_run
    #endif
    """
TARGET = 'board = "mine"\nmodels = ["m"]\n[memory]\nstack = "{}"\n'


@pytest.fixture(scope="module", params=["esp32", "esp32c3", "k210"])
def project(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("own") / "project")
    shutil.copytree(SHIPPED / "boards" / request.param, project / "firmware/boards/mine")
    described = (project / "firmware/boards/mine/board.toml").read_text()
    described = described.replace('model_flags = "', 'model_flags = "-include firmware/boards/mine/deed.h ')
    if request.param == "k210":
        project.write("models/m.kmodel", handmade.kmodel())
        described = described.replace("model_headers = [", 'model_headers = ["deed.h", ')
    else:
        project.write("models/m.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
        described = f'model_headers = ["deed.h"]\n{described}'
    project.write("firmware/boards/mine/board.toml", described)
    project.write("firmware/boards/mine/deed.h", HEADER % "")
    return project


def test_it_builds_and_verifies_and_the_stack_is_measured(project):
    project.write("targets/t.toml", TARGET.format("8K"))
    output = project.doit("verify:t")
    report = project.json("build/t/verify.json")
    assert (report["ok"], report["stack"]["size"], report["faults"]) == (True, 8192, [])
    assert 3000 < report["models"]["m"]["stack_bytes"] < report["stack"]["used"] < 4500
    assert f"high-water mark is {report['stack']['used']:,} of 8,192 bytes" in output

    nearly = report["stack"]["used"] // 16 * 16 + 32
    project.write("targets/t.toml", TARGET.format(nearly))
    assert re.search(rf"the stack of {nearly:,} bytes is too small: [\d,]+ were used", project.fails("verify:t"))


def test_a_stack_that_overflows_fails(project):
    project.write("targets/t.toml", TARGET.format("2K"))
    output = project.fails("verify:t")
    assert re.search(r'(?s)targets/t.toml: the stack of 2,048 bytes is too small: it overflowed.*m_run.*"4K"', output)
    report = project.json("build/t/verify.json")
    assert (report["ok"], report["stack"]) == (False, {"size": 2048, "used": None})


def test_a_write_beside_the_arena_fails(project):
    project.write("targets/t.toml", TARGET.format("8K"))
    project.write("firmware/boards/mine/deed.h", HEADER % "unsigned char *volatile arena = m_arena; arena[-3] = 0")
    assert "m: the model wrote as far as byte 3 before the start of its arena" in project.fails("verify:t")
    assert not project.json("build/t/verify.json")["ok"]

"""The shortcut of a run that has nothing to do. The oracle is the same run without it."""

import os

import pytest

from tests.engine.conftest import Forked
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow

# The action is the plugin's own, so that only the first step is a probe. It copies a .tflite file.
DODO = """
import atexit, gc
from build_rules import Step, project_tasks

def copy(name, source, tools=()):
    files = {"source": source}, {"model": f"build/{name}.tflite"}
    return Step(name, "build_rules.model.convert.tflite_file:prepare", *files, {"shapes": {}, "file": name}, tools)

steps = [copy("a", "a.tflite"), copy("b", "b.tflite"), copy("c", "build/b.tflite", ["compiler"])]
task_edge, DOIT_CONFIG = project_tasks(steps)
DOIT_CONFIG["default_tasks"] = ["a", "c"]
atexit.register(lambda: any(type(each).__name__ == "EdgeTask" for each in gc.get_objects()) or print("shortcut"))
gc.disable()
"""
MAKER = '\ndef task_make():\n    return {"actions": ["true"], "targets": ["b.tflite"]}\n'


def append(name, data):
    return lambda project: project.write(name, (project / name).read_bytes() + data)


CHANGES = {
    "an input": (append("b.tflite", b"\0\0\0\0"), "b: b.tflite changed"),
    "an output": (append("build/b.tflite", b"!"), "b: restored from the store (build/b.tflite was edited)"),
    "a lost output": (lambda project: (project / "build/b.tflite").unlink(), "build/b.tflite is missing"),
    "a tool": (append("bin/compiler", b"# 2\n"), "c: the tool compiler changed"),
    "an option": (append("dodo.py", b'steps[1].options["file"] = "x"\n'), 'b: file changed from "b" to "x"'),
    "forgetting": (lambda project: project.doit("forget", "b"), "b: it was forgotten"),
    "the state": (lambda project: (project / "build/.edge/state.json").unlink(), "b: restored from the store\n"),
    "a plain task": (append("dodo.py", MAKER.encode()), ".  make"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Forked(tmp_path_factory.mktemp("shortcut") / "project")
    project.write("dodo.py", DODO)
    for name in "ab":
        project.write(f"{name}.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
    project.write("bin/compiler", "#!/bin/sh\necho 1\n").chmod(0o755)

    def run(*words):
        return project.doit(*words, env={"PATH": f"{project / 'bin'}:{os.environ['PATH']}"})

    run()
    run.project = project
    return run


def test_it_says_and_records_what_the_long_way_does(run):
    short, outcomes = run(), run.project.outcomes()
    (run.project / "build/.edge/shortcut.json").unlink()
    assert short == run() + "shortcut\n"
    assert outcomes == run.project.outcomes() == dict.fromkeys("abc", "current")
    assert "shortcut" not in run("--reporter", "zero")
    assert "--always-execute" in run("-a")


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_closed_by_a_change(run, change):
    make, said = CHANGES[change]
    assert run().endswith("shortcut\n")
    make(run.project)
    assert said in run()

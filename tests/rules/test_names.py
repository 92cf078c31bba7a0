"""Whatever models and targets are called, they build, and their tasks and files stay apart."""

import json
import string

import pytest

from build_rules.engine.graph import Graph
from build_rules.project.load import load_project
from build_rules.rules.all import project_nodes
from tests.projects import REPOSITORY

KINDS = {
    "plain": 'board = "esp32"',
    "int8": 'board = "esp32"\nprecision = "int8"',
    "float32": 'board = "esp32"\nprecision = "float32"',
    "litert": 'board = "phytium-pi"',
    "litert.int8": 'board = "phytium-pi"\nprecision = "int8"',
    "flex": 'board = "phytium-pi"\nflex = true',
    "onnxruntime": 'board = "phytium-pi"\nbackend = "onnxruntime"',
    "harness": 'board = "k210"',
}


@pytest.mark.parametrize("suffix", [".onnx", ".keras"])
def test_a_model_may_be_named_like_another_models_variant(project, suffix):
    """Graph refuses two tasks with one name, and two steps whose outputs overlap."""
    models = ["kws", "selftest", "expected", "source", *(f"kws.{kind}" for kind in KINDS)]
    for model in models:
        project.write(f"models/{model}{suffix}", "")
    for name, text in KINDS.items():
        project.write(f"targets/{name}.toml", f"{text}\nmodels = {models}")
    graph = Graph(project_nodes([]))
    for target in load_project().targets:
        for model in target.models:
            (maker,) = graph.makers.of(model.selftest.as_posix())
            assert graph.steps[maker].inputs["model"].path == model.deployed


@pytest.mark.parametrize(("board", "refused"), [("phytium-pi", True), ("rk3399", False), ("esp32", False)])
def test_a_model_called_needs_is_refused_only_where_a_backend_writes_needs_json(project, board, refused):
    project.write("models/needs.tflite", "")
    project.write("targets/t.toml", f'board = "{board}"\nmodels = ["needs"]')
    assert ("would collide with needs.json" in Graph(project_nodes([])).nodes["build:t"].refusal) == refused


@pytest.mark.slow
@pytest.mark.parametrize("board", ["esp32", "esp32c3", "phytium-pi"], ids=["GNU ld", "LLD", "Linux"])
def test_a_name_may_hold_any_sign_that_a_task_can(project, board):
    name = "-50% " + "".join(sign for sign in string.punctuation if sign not in "=*:/")
    project.write(f"models/m{name}.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
    project.write(f"targets/{name}.toml", f'board = "{board}"\nmodels = [{json.dumps("m" + name)}]')
    project.doit(f"verify:{name}")
    assert project.json(f"build/{name}/verify.json")["ok"]
    assert (project / f"build/{name}/firmware.map").stat().st_size > 0

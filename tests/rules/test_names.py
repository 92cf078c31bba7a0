"""Whatever models and targets are called, they build, and their tasks and files stay apart."""

import pytest

from build_rules.engine.graph import Graph
from build_rules.project.load import load_project
from build_rules.rules.all import project_nodes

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

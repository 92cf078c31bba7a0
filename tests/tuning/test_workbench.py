import pytest

from build_rules.engine.graph import Graph
from build_rules.engine.step import input_paths, output_paths
from build_rules.project.load import load_project
from build_rules.rules.codegen import generating_task
from build_rules.tuning.workbench import steps_of, variant
from tests.projects import Project


@pytest.mark.parametrize(
    "lines",
    [
        'board = "esp32"',
        'board = "esp32"\nsdk = "esp-idf"',
        'board = "esp32c3"\nsdk = "zephyr"',
        *(f'board = "rk3399"\nbackend = "{backend}"' for backend in ("tvm", "tvm-vm", "tvm-opencl")),
    ],
)
def test_a_variant_makes_all_that_it_reads_and_leaves_the_targets_own_outputs_alone(conv2d, monkeypatch, lines):
    conv2d.write("targets/conv2d.toml", f'{lines}\nmodels = ["conv2d"]\n')
    monkeypatch.chdir(conv2d.folder)
    (target,) = load_project().targets
    steps = steps_of(variant(target, "whole")).values()
    makers = Graph(steps).makers
    read = [path for step in steps for path in input_paths(step) if path.startswith("build/conv2d/")]
    assert read
    assert [path for path in read if not makers.of(path)] == []
    assert all(path.startswith("build/conv2d/tuning/whole/") for step in steps for path in output_paths(step))


def test_a_variant_reads_the_labels_and_the_front_end_that_the_tables_name(tmp_path, monkeypatch):
    project = Project(tmp_path)
    tables = 'labels = "words.txt"\naudio.features = "front/mel.onnx"\ntrigger.threshold = 0.5'
    project.write("models/net.toml", f'source = "net.onnx"\n{tables}')
    for name in ("net.onnx", "front/mel.onnx", "words.txt"):
        project.write(f"models/{name}", "")
    project.write("targets/t.toml", 'board = "esp32"\nmodels = ["net"]')
    monkeypatch.chdir(project.folder)
    target = variant(*load_project().targets, "whole")
    read = set(input_paths(steps_of(target)[generating_task(target)]))
    assert read >= {"models/words.txt", "build/models/net/front_end.onnx"}

import pytest

from build_rules.engine.graph import Graph
from build_rules.engine.step import input_paths, output_paths
from build_rules.project.load import load_project
from build_rules.tuning.workbench import steps_of, variant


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

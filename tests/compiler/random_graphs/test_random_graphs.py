"""Random whole graphs give the reference's answers on every instruction set."""

import json
import math

import pytest

from build_rules.compiler.graph import Conv, Imported
from tests.compiler.random_graphs.__main__ import main
from tests.compiler.random_graphs.graphs import FAMILIES, graph_of
from tests.compiler.random_graphs.machines import machines
from tests.compiler.random_graphs.trials import carry_out, trials_for

QUICK = range(28, 44)
SLOW = range(len(FAMILIES))


def check(seeds, machine, tmp_path_factory):
    trials = [trial for seed in seeds for trial in trials_for(seed, machine)]
    finished = carry_out(trials, tmp_path_factory.getbasetemp())
    assert len(finished) == len(trials)
    if faults := [str(trial) for trial in finished if trial.fault]:
        pytest.fail("\n".join(faults), pytrace=False)


def quick_integer_seeds():
    return [seed for seed in QUICK if graph_of(seed).form != "float32"]


def test_the_quick_set_under_the_sanitisers(tmp_path_factory):
    check(QUICK, "sanitisers", tmp_path_factory)


@pytest.mark.slow
def test_the_quick_set_on_the_esp32c3(tmp_path_factory):
    """This board needs no system package. It has no FPU, so its floats are the C that the sanitisers have run."""
    check(quick_integer_seeds(), "esp32c3", tmp_path_factory)


def test_the_quick_set_has_large_filters_and_padded_reductions():
    """A change to the generator changes every graph. If this fails, raise the weights of these in the makers."""

    def operators(seeds, kind):
        return [x.operator for seed in seeds for x in graph_of(seed).imported.layers if isinstance(x.operator, kind)]

    filters = [conv.filters.weights.shape for conv in operators(quick_integer_seeds(), Conv)]
    assert sum(math.prod(size) > 12 and depth == 1 for _, *size, depth in filters) >= 3
    assert any("pool2d_pad_" in kernel.name for kernel in operators(QUICK, Imported))


def test_a_graph_goes_on_after_a_change_of_type_that_leaves_no_operand():
    assert len(graph_of(3299).imported.layers) > 3


@pytest.mark.slow
@pytest.mark.parametrize("machine", machines())
def test_more_graphs_on_every_machine(machine, tmp_path_factory):
    check(SLOW, machine, tmp_path_factory)


def test_the_command_resumes_from_its_log_and_says_how_to_repeat_a_failure(tmp_path, capsys):
    (earlier,), log = trials_for(1, "sanitisers"), tmp_path / "log"
    log.write_text(json.dumps(vars(earlier) | {"fault": "a fault of an earlier run"}) + "\n")
    assert main(["--count", "2", "--on", "sanitisers", "--log", str(log)]) == 1
    printed = capsys.readouterr().out
    assert f"--first 1 --count 1 --on sanitisers --prefer {earlier.prefer}" in printed
    assert "2 graphs, 2 builds, 1 failed" in printed
    assert [json.loads(line)["seed"] for line in log.read_text().splitlines()] == [1, 0]

"""A model is released, retrained and compared, as a user does it. onnxruntime says which answers change."""

import shutil

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.projects import Project

pytestmark = pytest.mark.slow

LABELS = ["rest", "wave", "<b>@punch|"]
SAMPLES = np.random.default_rng(0).normal(size=(30, 16)).astype(np.float32)
LIMITS = '[compare]\nmax_slowdown = "10%"\nmax_changed_samples = 1\nmax_accuracy_drop = 0.1\nmax_ram_growth = "1K"'


def network(width, bias=0.0):
    """Units beyond the first 60 hardly count, so `width` sets the time and `bias` the answers."""
    random = np.random.default_rng(1)
    first, second = random.normal(size=(72, 16))[:width], random.normal(size=(3, 72))[:, :width]
    second[:, 60:] *= 1e-6
    weights = {"first": first, "second": second, "bias": np.array([0, 0, bias])}
    nodes = [
        helper.make_node("Gemm", ["x", "first"], ["sums"], "hidden", transB=1),
        helper.make_node("Relu", ["sums"], ["units"], "relu"),
        helper.make_node("Gemm", ["units", "second", "bias"], ["y"], "scores", transB=1),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size]) for name, size in (("x", 16), ("y", 3)))
    constants = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "gestures", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def scores(model):
    session = onnxruntime.InferenceSession(model)
    return np.vstack([session.run(None, {"x": each[None]})[0] for each in SAMPLES])


def retrained():
    """The new bias lies between the second and the third smallest lead over the last class."""
    old = scores(network(60))
    leads = np.sort(old.max(axis=1) - old[:, 2])
    return network(72, leads[leads > 0][1:3].mean())


def declare(project, name, model, order=slice(None)):
    project.write(f"models/{name}.onnx", model)
    project.write(f"models/{name}.toml", f'source = "{name}.onnx"\nlabels = "labels.txt"\n[data]\ntest = "{name}.npz"')
    np.savez(project / f"models/{name}.npz", x=SAMPLES[order], labels=scores(network(60)).argmax(axis=1)[order])
    project.add_target("t", [name], LIMITS)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compare") / "project")
    project.write("models/labels.txt", "\n".join(LABELS))
    declare(project, "m", network(60))
    project.doit("release:t", "--version", "1.0")
    return project


@pytest.fixture
def project(released, tmp_path):
    shutil.copytree(released.folder, tmp_path / "project")
    return Project(tmp_path / "project")


def test_a_model_that_is_slower_and_flips_two_samples_fails_its_limits(project):
    was = project.json("build/t/verify.json")["models"]["m"]
    declare(project, "m", retrained())
    said = project.fails("compare:t", "report:t")
    now, found = project.json("build/t/verify.json")["models"]["m"], project.json("build/t/compare.json")
    model, (old, new) = found["models"]["m"], (scores(each).argmax(axis=1) for each in (network(60), retrained()))

    flipped = [(f"m.npz[{at}]", LABELS[old[at]], LABELS[new[at]]) for at in np.flatnonzero(old != new)]
    assert [(x["name"], x["before"], x["after"]) for x in model["answers"]["changed"]] == flipped
    assert len(flipped) == 2
    assert model["accuracy"] == {"before": 1, "after": 28 / 30}
    for key in ("estimated_microseconds", "instructions", "arena_bytes", "weight_bytes", "code_bytes"):
        assert model[key] == {"before": was[key], "after": now[key]}
    assert model["min_cosine"] == {"before": None, "after": now["min_cosine"]}
    regions = project.json("build/t/memory.json")["regions"]
    assert {name: each["after"] for name, each in found["regions"].items()} == {x["name"]: x["used"] for x in regions}
    slowdown = now["estimated_microseconds"] / was["estimated_microseconds"] - 1
    assert slowdown == pytest.approx(0.2, abs=0.02)
    layers = [each["instructions"]["after"] - each["instructions"]["before"] for each in model["layers"]]
    assert sum(layers) == pytest.approx(now["instructions"] - was["instructions"], rel=0.02)
    assert model["layers"][0]["macs"] == {"before": 16 * 60, "after": 16 * 72}

    slower, changed = found["faults"]
    assert slower.startswith(f"m: it is {slowdown:.1%} slower")
    assert slower.endswith('above max_slowdown = "10%"')
    assert changed == "m: the answer changed for 2 of 30 samples, which is above max_changed_samples = 1"
    page = (project / "build/t/report.html").read_text()
    for text in (said, (project / "build/t/compare.md").read_text(), page):
        assert all(part in text for part in (f"(+{slowdown:.1%})", changed, flipped[0][0], "now wrong"))
    assert "<b>@punch" not in page


def test_renamed_models_and_reordered_samples_are_recognised(project):
    (project / "dist/t").rename(project / "kept")
    assert "there is no release in dist/t/" in project.fails("compare")
    declare(project, "other", network(60), slice(None, 0, -1))
    assert "other: it is compared with the release's m" in project.doit("compare:t", "--against", "kept")
    answers = project.json("build/t/compare.json")["models"]["other"]["answers"]
    assert [answers[key] for key in ("compared", "changed", "added", "removed")] == [29, [], [], ["m.npz[0]"]]

    project.write("kept/figures.json", "{}")
    assert "figures.json has changed" in project.fails("compare:t", "--against", "kept")
    assert not (project / "build/t/compare.md").exists()


def test_a_model_that_misses_a_gate_is_still_compared(project):
    declare(project, "m", retrained())
    project.write("models/m.toml", (project / "models/m.toml").read_text() + "\n[verify]\nmin_accuracy = 1.0")
    assert "fix: first mend what verify:t reports" in project.fails("compare:t")
    found = project.json("build/t/compare.json")
    assert (found["faults"][0], len(found["models"]["m"]["answers"]["changed"])) == ("verify:t has failed", 2)


def test_a_release_holds_no_error_and_no_stack_use(released):
    stored = released.json("dist/t/figures.json")["models"]["m"]["figures"]
    sizes = {"arena_bytes", "weight_bytes", "code_bytes"}
    counts = {"samples", "accuracy", "source_accuracy", "top1_agreement"}
    assert stored.keys() == {"instructions", "estimated_microseconds", *counts, *sizes}

"""The kernel of decision trees gives onnxruntime's sums bit for bit, from tables of the narrowest types."""

import numpy as np
import onnx
import pytest

from build_rules.base.errors import EdgeError
from build_rules.model.convert import onnx_file
from tests.compiler.host import Compiled, onnx_runtime
from tests.compiler.ml_models import MODES, ensemble, ml_model, quarters

EDGES = np.float32(
    [
        0.0,
        -0.0,
        1e-45,
        -1e-45,
        np.inf,
        -np.inf,
        np.nan,
        0.5,
        -0.5,
        *np.nextafter(np.float32([0.5] * 2), [0, 1], dtype="f"),
    ]
)


def saved(folder, x, targets, tables):
    model = ml_model("TreeEnsembleRegressor", x, n_targets=targets, **tables)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [len(x), targets]))
    onnx.save(model, folder / "source.onnx")
    onnx_file.prepare(folder / "source.onnx", folder / "m.onnx", {}, "m.toml")
    return folder / "m.onnx"


def assert_exact(folder, x, targets, tables):
    model = Compiled(saved(folder, x, targets, tables), folder)
    np.testing.assert_array_equal(model(x), onnx_runtime(folder / "source.onnx")(x), strict=True)
    return model


def test_every_comparison_with_zeros_infinities_and_nan(tmp_path):
    rng = np.random.default_rng(0)
    tables = ensemble(rng, "target", [[at % 3] for at in range(90)], modes=MODES, threshold=lambda _: rng.choice(EDGES))
    model = assert_exact(tmp_path, rng.choice(EDGES, (300, 4)), 3, tables | {"base_values": quarters(rng, 3)})
    assert "const uint8_t *tests" in model.source
    assert "const int8_t *children" in model.source


@pytest.mark.slow
@pytest.mark.parametrize("are_leaves_alike", [False, True])
def test_deep_trees_with_many_features_and_wide_leaves(are_leaves_alike, tmp_path):
    rng = np.random.default_rng(1)
    tables = ensemble(rng, "target", [[0, 1], [1, 2], [2]] * 2, depth=11, features=200)
    if not are_leaves_alike:
        tables["target_weights"] = np.float32(rng.normal(size=len(tables["target_weights"])))
    model = assert_exact(tmp_path, quarters(rng, 50, 200), 3, tables)
    leaves = tables["nodes_modes"].count("LEAF")
    assert (tmp_path / "net_weights.bin").stat().st_size < leaves * (10 + 8 * (not are_leaves_alike)) + 1000
    assert "const uint16_t *tests" in model.source


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_featureids": [4, 0, 0]}, "tests feature 4 of an input with 4"),
        ({"nodes_truenodeids": [0, 0, 0]}, "leads back to one of its own branches"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tables contradict each other"),
        ({"target_ids": [0, 1]}, "tables contradict each other"),
        ({"aggregate_function": "MAX"}, "aggregate_function MAX"),
    ],
)
def test_a_tree_that_cannot_be_walked_is_refused_by_name(change, message, tmp_path):
    tables = ensemble(np.random.default_rng(0), "target", [[0]], depth=1) | change
    with pytest.raises(EdgeError, match=f'TreeEnsembleRegressor.*{message}.*node 0 "y"'):
        Compiled(saved(tmp_path, np.zeros((1, 4), np.float32), 1, tables), tmp_path)

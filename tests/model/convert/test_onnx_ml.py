"""Each operator of ai.onnx.ml, rewritten with standard ones, gives onnxruntime's own labels and scores.

The numbers are small multiples of a quarter, so that sums are exact and ties are common.
"""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from build_rules.model.convert.interpreters import onnx_reference
from build_rules.model.convert.onnx_normal import normalised
from tests.compiler.ml_models import ensemble, ml_model, quarters

TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
LABELS = [7, 3, 5, 9]


def assert_same(operator, x, opset=13, **attributes):
    model = ml_model(operator, x, opset, **attributes)
    result = normalised(model)
    assert all(not each.domain or each.op_type == "TreeEnsembleRegressor" for each in result.graph.node), attributes
    onnx.checker.check_model(result, full_check=True)
    ours, theirs = (onnx_reference(each.SerializeToString()).run([x]) for each in (result, model))
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-4, strict=True, err_msg=str(attributes)[-300:])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("opset", [9, 18])
def test_features(rng, opset):
    x = quarters(rng, 30, 4)
    x[0], x[1], holed = 0, -abs(x[1]) - 1, np.where(x == 0.25, np.nan, x)
    assert_same("Scaler", x, opset, offset=quarters(rng, 4), scale=quarters(rng, 4))
    assert_same("Scaler", np.int64(x * 4), opset, offset=[1.0], scale=[0.5])
    assert_same("Binarizer", x, opset, threshold=0.25)
    assert_same("Imputer", holed, opset, replaced_value_float=np.nan, imputed_value_floats=quarters(rng, 4))
    assert_same("Imputer", np.int64(x * 4), opset, replaced_value_int64=1, imputed_value_int64s=[9])
    assert_same("OneHotEncoder", x * 3, opset, cats_int64s=[2, -1, 0])
    assert_same("LabelEncoder", holed, opset, keys_floats=[0.5, np.nan, 0.0], values_int64s=[4, 5, 6])
    keys = numpy_helper.from_array(np.int64([1, -2]))
    assert_same("LabelEncoder", np.int64(x * 4), opset, keys_tensor=keys, values_floats=[0.5, 2.0], default_float=3.0)
    for norm in ("MAX", "L1", "L2"):
        assert_same("Normalizer", x, opset, norm=norm)
    for columns in (3, 6):
        assert_same("FeatureVectorizer", x, opset, inputdimensions=[columns])


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(rng, transform):
    x = quarters(rng, 60, 3)
    for scores, classes in ((1, 2), (2, 2), (4, 4)):
        given = {"coefficients": quarters(rng, scores * 3), "intercepts": quarters(rng, scores)}
        assert_same("LinearRegressor", x, targets=scores, post_transform=transform, **given)
        if (scores, classes, transform) != (1, 2, "PROBIT"):
            assert_same("LinearClassifier", x, classlabels_ints=LABELS[:classes], post_transform=transform, **given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "degree", "transform"),
    [
        ("RBF", 0, "NONE"),
        ("LINEAR", 0, "LOGISTIC"),
        ("SIGMOID", 0, "SOFTMAX"),
        *(("POLY", n, "NONE") for n in (2, 3, 4)),
    ],
)
def test_support_vector_machines(rng, kernel, degree, transform):
    x = quarters(rng, 40, 3)
    shared = {"kernel_type": kernel, "kernel_params": [0.5, 0.25, float(degree)], "post_transform": transform}
    vectors = shared | {"support_vectors": quarters(rng, 8 * 3)}
    for one_class in (0, 1):
        given = {"coefficients": quarters(rng, 8), "rho": [0.3], "one_class": one_class}
        assert_same("SVMRegressor", x, n_supports=8, **vectors, **given)
    assert_same("SVMRegressor", x, coefficients=quarters(rng, 3), rho=[0.25], **shared)
    for counts in ([3, 5], [2, 1, 3, 2]):
        classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
        given = {"classlabels_ints": LABELS[:classes], "rho": quarters(rng, pairs)}
        assert_same("SVMClassifier", x, coefficients=quarters(rng, classes * 3), **shared, **given)
        given |= vectors | {"vectors_per_class": counts, "coefficients": quarters(rng, (classes - 1) * 8)}
        assert_same("SVMClassifier", x, **given)
        assert_same("SVMClassifier", x, prob_a=quarters(rng, pairs) * 3, prob_b=quarters(rng, pairs), **given)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_regressors(rng, transform):
    for targets, function, has_base in product((1, 3), ("SUM", "AVERAGE"), (False, True)):
        given = ensemble(rng, "target", [range(targets)] * 4) | (
            {"base_values": quarters(rng, targets)} if has_base else {}
        )
        given |= {"n_targets": targets, "aggregate_function": function, "post_transform": transform}
        assert_same("TreeEnsembleRegressor", quarters(rng, 40, 4), **given)


@pytest.mark.slow
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("is_positive", [False, True])
def test_tree_classifiers_with_ties_and_every_form_of_two_classes(rng, transform, is_positive):
    forms = [(2, [[0]] * 2), (2, [[1]] * 2), (2, [[0, 1]] * 2), (2, [[0], [1]])]
    forms += [(3, [[0, 1, 2]] * 2), (3, [[0], [1], [2]]), (4, [[1], [3]])]
    for (classes, columns), has_base in product(forms, range(3)):
        given = ensemble(rng, "class", columns) | {"classlabels_int64s": LABELS[:classes], "post_transform": transform}
        if is_positive:
            given["class_weights"] = np.abs(given["class_weights"]) // 0.5 / 4
        if has_base:
            given["base_values"] = quarters(rng, has_base if classes == 2 else classes)
        assert_same("TreeEnsembleClassifier", quarters(rng, 60, 4), **given)


def test_a_node_whose_attributes_do_not_fit_is_left_for_the_compiler_to_name(rng):
    model = ml_model("LinearRegressor", quarters(rng, 1, 3), coefficients=[1.0, 2.0], targets=1)
    assert [each.op_type for each in normalised(model).graph.node] == ["LinearRegressor"]

"""The built-in app's judgement of each model. One firmware holds them all."""

import numpy as np
import pytest

from build_rules.base.signature import SelfTest
from tests.firmware.workshop import Probe

NAN, INF = float("nan"), float("inf")
AWKWARD = '"a\\ ??/ */ %s é\n1'
LABELS = ("zero", AWKWARD, "ß" * 50)

# Name: dtype, computed, expected, tolerance, whether that passes, and the class.
CASES = {
    "int8_exact": ("int8", [-128, 5, -1], [-128, 5, -1], 0, True, 1),
    "int8_off_by_one": ("int8", [7, 5, -1], [7, 5, 0], 0, False, 0),
    "int8_tolerated": ("int8", [7, 5, -1], [7, 5, 0], 1, True, 0),
    "one_outlier": ("int8", [7, 5, -99], [7, 5, 0], 1, True, 0),
    "one_outlier_too_many": ("int8", [9, 5, -99], [7, 5, 0], 1, False, 0),
    "int8_no_wrap": ("int8", [0, 0, 127], [0, 0, -128], 1, False, 2),
    "uint8_tie": ("uint8", [3, 200, 200], [3, 200, 200], 0, True, 1),
    "int16": ("int16", [-300, 2, 256], [-300, 2, 254], 1.9, False, 2),
    "int32_large": ("int32", [2**30, 2**30 + 1, 0], [2**30, 2**30, 0], 0, False, 1),
    "int64_high_half": ("int64", [0, 1, 2**32], [0, 1, 0], 1, False, 2),
    "float_tolerated": ("float32", [-2, -1, -3], [-2, -1.00005, -3], 1e-4, True, 1),
    "float_beyond": ("float32", [-2, -1, -3], [-2, -1, -3.0002], 1e-4, False, 1),
    "float_nan": ("float32", [1, 0, NAN], [1, 0, 0], 1e30, False, 0),
    "float_both_special": ("float32", [0, INF, NAN], [0, INF, NAN], 0, True, 1),
    "half_tolerated": ("float16", [-4, 0.5, 0.25], [-4, 0.5005, 0.25], 1e-3, True, 1),
    "half_beyond": ("float16", [-4, 0.5, INF], [-4, 0.5, 65504], 100, False, 2),
}


@pytest.fixture(scope="module")
def verdicts(workshop):
    models = []
    for name, (dtype, computed, expected, tolerance, _, _) in CASES.items():
        computed, expected = (np.array(values, dtype).tobytes() for values in (computed, expected))
        outliers = (1, 0) if "outlier" in name else ()
        test = SelfTest((tolerance, 0), "made up", classifier=True, labels=LABELS, true_class=1, outliers=outliers)
        models.append(Probe(name, len(computed), 100, dtype=dtype, computed=computed, expected=expected, test=test))
    with workshop.build(models).device() as device:
        return dict(zip(CASES, device.self_tests(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_outputs_are_held_to_their_tolerance_and_the_class_is_the_first_largest(verdicts, name):
    *_, passes, top = CASES[name]
    assert verdicts[name].passed == passes
    assert verdicts[name].words.startswith(f"{name}: self-test {'passed' if passes else 'FAILED'}")
    assert f"as class {top} " in verdicts[name].words
    assert ("correctly" if top == 1 else "wrongly") in verdicts[name].words


@pytest.mark.slow
def test_a_failure_names_the_element_and_labels_stay_text(verdicts):
    assert verdicts["int16"].words == (
        "int16: self-test FAILED: element 2 of output 0 is not the reference's; "
        f'classified the sample as class 2 "{"ß" * 18}...", wrongly: it is class 1 "{AWKWARD.replace(chr(10), " ")}"'
    )


def test_a_model_that_is_no_classifier_names_no_class(workshop):
    with workshop.standard.device() as device:
        assert [verdict.words for verdict in device.self_tests()] == ["probe: self-test passed"]

"""`verify` and `infer` keep little of a long recording's runs."""

import numpy as np

from tests.test_limits import with_peak
from tests.verify.mock_firmware import infer_stream, verify_stream

MINUTE = np.random.default_rng(0).integers(-9000, 9000, 60 * 16000, np.int16)


def test_verify_finds_one_wrong_feature_without_keeping_the_runs():
    wrong, peak = with_peak(verify_stream, MINUTE, spoils=543)
    assert [line.partition(" is ")[0] for line in wrong] == ["a.wav: in run 543, feature 0"]
    assert peak < 5 * MINUTE.nbytes  # The host's own features take 2.


def test_infer_keeps_only_what_it_saves():
    arrays, peak = with_peak(infer_stream, MINUTE)
    np.testing.assert_array_equal(arrays["features"][543], MINUTE[543 * 1600 :][:2000] / 32768)
    assert arrays["output_0"].shape == (599, 4)
    assert peak < 1.3 * arrays["features"].nbytes

"""The stored format, and what becomes of a log that no longer suits its target."""

import json

import pytest

from build_rules.base.errors import EdgeError
from build_rules.tuning.kernels import Kernel, review
from build_rules.tuning.log import NewerLogError, encode, read_log

# As the first release wrote it. Every later one must read it.
FIRST = """{
  "schema": 1,
  "board": "esp32",
  "unit": "instructions",
  "models": {"m": {"default": 100, "tuned": 90}},
  "kernels": {
    "conv a": {"schedule": {"band": 2}, "default_schedule": {"band": 1}, "cost": {"default": 60, "tuned": 50}},
    "dense b": {"schedule": {"band": 1}, "default_schedule": {"band": 1}, "cost": null}
  },
  "checksum": "e7f5070e2810e9f9"
}
"""


def kernel(key, *bands):
    return Kernel(key, ("m",), 1, tuple({"band": band} for band in bands))


KERNELS = [kernel("conv a", 1, 2, 3), kernel("dense b", 1, 2)]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "t.tuning.json").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(tmp_path / "t.tuning.json", "tune:t")

    return read


@pytest.mark.parametrize(
    "content",
    [
        FIRST,
        FIRST.replace("\n", "\r\n").encode("utf-8-sig"),
        FIRST.encode("utf-16"),
        json.dumps(json.loads(FIRST), sort_keys=True),
    ],
    ids=["plain", "bom-crlf", "utf-16", "reformatted"],
)
def test_a_log_is_read_however_it_was_saved(read, content):
    found = review(read(content), KERNELS, "esp32")
    assert (found.schedules, found.complaints) == ({"conv a": {"band": 2}}, [])
    assert json.loads(encode(read(content))) == json.loads(FIRST)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is damaged"),
        ("[]", "is damaged"),
        ("[" * 100_000, "is damaged"),
        (FIRST[:150], "truncated"),
        (FIRST.replace('"band": 2', '"band": "2"'), "Expected `int`, got `str`"),
        (FIRST.replace('"schema": 1', '"schema": 0'), "no schema 0"),
        (FIRST.replace('"unit"', '"units"'), "missing required field `unit`"),
        (FIRST.replace('  "unit"', '<<<<<<< HEAD\n  "unit"'), "t.tuning.json:4: the tuning log has a merge conflict"),
    ],
    ids=range(8),
)
def test_damage_is_named_with_its_cure(read, content, words):
    with pytest.raises(EdgeError) as caught:
        read(content)
    assert words in str(caught.value)
    assert "doit tune:t" in caught.value.fix


def test_a_newer_log_is_not_taken_for_a_damaged_one(read):
    with pytest.raises(NewerLogError, match="has schema 2"):
        read('{"schema": 2, "kernels": "anything"}')


@pytest.mark.parametrize(
    ("content", "kernels", "board", "used", "words"),
    [
        (FIRST.replace('"band": 2', '"band": 3'), KERNELS, "esp32", 1, "edited by hand"),
        (FIRST.replace('"band": 2', '"band": 99'), KERNELS, "esp32", 0, "edited by hand"),
        (FIRST, KERNELS, "esp32c3", 0, 'measured on "esp32", and the board is "esp32c3"'),
        (FIRST, [kernel("conv a", 1, 3), KERNELS[1]], "esp32", 0, "changed the choices for 1 kernel"),
        (FIRST, [kernel("conv a", 3, 1, 2), KERNELS[1]], "esp32", 0, "changed the choices for 1 kernel"),
        (FIRST, [*KERNELS, kernel("new", 1)], "esp32", 1, "no entry for 1 kernel, so the default is used: new"),
        (FIRST, KERNELS[:1], "esp32", 1, "no model has any more: dense b"),
    ],
    ids=["edited", "invented", "board", "gone", "new-default", "new-kernel", "lost-kernel"],
)
def test_what_no_longer_holds_is_told(read, content, kernels, board, used, words):
    found = review(read(content), kernels, board)
    assert len(found.schedules) == used
    assert words in found.complaints[0]

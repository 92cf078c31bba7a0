"""One parser reads every size that a user types."""

import pytest

from build_rules.base.errors import EdgeError
from build_rules.project.sizes import size_in


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("12 B", 12),
        ("0xC800", 51_200),
        (".5K", 512),
        ("250 KiB", 256_000),
        (" 500m ", 524_288_000),
        ("1.5Gi", 1_610_612_736),
        ("5\xa0GB", 5_368_709_120),
        ("2tib", 2_199_023_255_552),
    ],
)
def test_a_size_may_be_spelt_in_many_ways(text, size):
    assert size_in("x", text) == size_in("x", text, round_down=True) == size


def test_part_of_a_byte_is_dropped_only_on_request():
    assert size_in("x", "0.3M", round_down=True) == 314_572
    with pytest.raises(EdgeError, match="is not a size"):
        size_in("x", "0.3M")


@pytest.mark.parametrize("text", ["", "-1", "5 GG", "1e3", "50%", "0x", "9" * 400], ids=lambda text: text[:8])
def test_anything_else_is_refused(text):
    with pytest.raises(EdgeError, match="is not a size"):
        size_in("x", text, round_down=True)

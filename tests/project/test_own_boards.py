"""Mistakes in a project's own board.toml."""

import re

import pytest

from build_rules.base.errors import EdgeError
from build_rules.project.firmware import SHIPPED
from build_rules.project.targets import load_board


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("cpu_mhz = []", "`cpu_mhz` must list one or more"),
        ("flash_sizes = [0]", "`flash_sizes` must list one or more"),
        ("""model_flags = '-DA="b'""", "`model_flags` has a quote that is not closed"),
        ('sdks = ["arduino"]', "arduino"),
        ('name = "drom0_0_seg"', "two regions are called drom0_0_seg"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, monkeypatch, line, complaint):
    file = tmp_path / "firmware/boards/mine/board.toml"
    file.parent.mkdir(parents=True)
    shipped = (SHIPPED / "boards/esp32c3/board.toml").read_text()
    file.write_text(re.sub(rf"(?m)^{line.split()[0]} = .*", line, shipped))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EdgeError, match=f"firmware/boards/mine/board.toml.*{complaint}"):
        load_board("mine")

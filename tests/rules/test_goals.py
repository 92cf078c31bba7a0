"""Quantising is slow, so only a key that can change its result runs it again."""

import pytest

from build_rules.engine.graph import Graph
from build_rules.rules.all import project_nodes

TRIGGER, DETECT = "trigger.threshold = 0.5", 'detect.decoder = "fomo"'


@pytest.mark.parametrize(
    ("before", "after", "runs_again"),
    [
        (TRIGGER, "trigger.threshold = 0.6", False),
        (TRIGGER, f"{TRIGGER}\nverify = {{min_hits = 1, max_false_triggers = 0}}", False),
        (DETECT, f"{DETECT}\ndetect.min_score = 0.5", False),
        (
            f"verify.max_boxes_added = 0\n{DETECT}",
            f"verify.max_boxes_added = 0\n{DETECT}\ndetect.min_score = 0.5",
            True,
        ),
    ],
)
def test_only_what_auto_aims_at_quantises_again(project, before, after, runs_again):
    def options(tables):
        project.write("models/net.toml", f'source = "net.onnx"\nquantise.int16 = "auto"\n{tables}')
        return Graph(project_nodes([])).steps["int8:net"].options

    project.write("models/net.onnx", "")
    assert (options(before) != options(after)) == runs_again

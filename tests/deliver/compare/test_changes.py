"""Figures are paired, judged and shown. markdown-it reads the comment."""

import re

import pytest
from markdown_it import MarkdownIt

from build_rules.base.answers import Answer
from build_rules.base.errors import EdgeError
from build_rules.deliver.compare import text
from build_rules.deliver.compare.changes import Change, Comparison, compare_models
from build_rules.deliver.compare.limits import broken_limits
from build_rules.deliver.compare.tables import view_of
from build_rules.deliver.release.figures import Figures, Layer, ModelFigures, Sample
from build_rules.deliver.release.measure import reproducible
from build_rules.project.load import load_project
from build_rules.project.schema import CompareTable
from tests.projects import REPOSITORY, Project


def comparison(before, after, **more):
    before, after = ({"m": each} if isinstance(each, ModelFigures) else each for each in (before, after))
    fields = {"target": "t", "version": "1", "totals": {}, "regions": {}} | more
    return Comparison(models=list(compare_models(before, after)), **fields)


def classifier(classes, labels=(), right=None, **figures):
    rights = right or [None] * len(classes)
    samples = (Sample(str(at), Answer(f"s{at}", "class", (each,), rights[at])) for at, each in enumerate(classes))
    return ModelFigures(figures, labels=labels, samples=tuple(samples))


def changed(before, after):
    return [(each.before, each.after) for each in comparison(before, after).models[0].samples.changed]


def faults(before, after, **limits):
    return list(broken_limits(comparison(before, after), CompareTable(**limits)))


def test_an_answer_follows_its_label():
    before = classifier([0, 1, 2], ("cat", "dog", "eel"))
    assert changed(before, classifier([1, 2, 3], ("ant", "cat", "dog", "eel"))) == []
    assert changed(before, classifier([0, 1, 2], ("Cat", "dog", "eel"))) == []
    assert changed(before, classifier([0, 1, 2])) == []
    assert changed(before, classifier([0, 1, 2], ("dog", "cat", "eel"))) == [("cat", "dog"), ("dog", "cat")]
    assert changed(before, classifier([0, 0, 1], ("dog", "eel"))) == [("cat", "dog")]


def test_a_box_may_move_a_little():
    def detector(left):
        return ModelFigures({}, samples=(Sample("", Answer("s", "boxes", (0,), corners=((left, 0, left + 30, 9),))),))

    assert changed(detector(0), detector(9)) == []
    assert changed(detector(0), detector(11)) == [("class 0 (0, 0) to (30, 9)", "class 0 (11, 0) to (41, 9)")]


def test_an_inserted_layer_is_not_blamed_on_those_that_it_renames():
    def model(*widths):
        layers = (Layer(f"conv_{at}", "conv", str(each), {"macs": each}) for at, each in enumerate(widths))
        return ModelFigures({}, layers=tuple(layers))

    (layer,) = comparison(model(8, 16, 32), model(8, 12, 16, 32)).models[0].layers
    assert (layer.name, layer.status, layer.figures) == ("conv_1", "added", {"macs": Change(None, 12)})


def test_models_may_be_added_removed_and_renamed():
    before = {name: ModelFigures({}, source) for name, source in (("a", "1"), ("b", "2"), ("c", "3"), ("d", ""))}
    after = {name: ModelFigures({}, source) for name, source in (("a", "9"), ("x", "2"), ("y", ""))}
    found = comparison(before, after)
    assert [(each.name, each.released_as, each.is_removed) for each in found.models] == [
        *(("a", "a", False), ("x", "b", False), ("y", None, False), ("c", "c", True), ("d", "d", True))
    ]
    assert "c: the target no longer has this model" in text.for_terminal(view_of(found))


@pytest.mark.parametrize(
    ("key", "figure", "before", "most", "beyond", "limit"),
    [
        ("max_slowdown", "estimated_microseconds", 0.7, 0.77, 0.771, "10%"),
        ("max_hits_lost", "hits", 9, 8, 7, 1),
        ("max_false_triggers_added", "false_triggers", 2, 2, 3, 0),
        ("max_boxes_kept_drop", "boxes_kept", 0.9, 0.89, 0.889, 0.01),
    ],
)
def test_a_limit_holds_up_to_its_edge(key, figure, before, most, beyond, limit):
    old, edge, over = (classifier([0], **{figure: each}) for each in (before, most, beyond))
    assert faults(old, edge, **{key: limit}) == []
    assert [f"which is above {key}" in each for each in faults(old, over, **{key: limit})] == [True]


@pytest.mark.parametrize(("limit", "count"), [("1K", 0), (1023, 1), ("10%", 0), ("9.9%", 1)])
def test_memory_may_grow_by_a_size_or_a_share(limit, count):
    found = comparison({}, {}, totals={"ram_bytes": Change(10240, 11264)})
    assert len(list(broken_limits(found, CompareTable(max_ram_growth=limit)))) == count


def test_accuracy_is_judged_on_the_samples_in_common():
    before = classifier([0, 0], right=[True, True], accuracy=1)
    assert faults(before, classifier([0, 0, 1], right=[True, True, False], accuracy=2 / 3), max_accuracy_drop=0) == []
    assert faults(before, classifier([0, 1, 0], right=[True, False, True], accuracy=2 / 3), max_accuracy_drop=0.4) == [
        "m: its accuracy fell by 0.5, from 100.0% to 50.0%, which is above max_accuracy_drop = 0.4"
    ]


TIMED = ModelFigures({"estimated_microseconds": 1}, time_leaves_out="the KPU")
OTHER_SAMPLE = ModelFigures({}, samples=(Sample("other", Answer("s0", "class", (0,))),))


@pytest.mark.parametrize(
    ("before", "after", "limit", "why"),
    [
        (classifier([]), classifier([]), {"max_ram_growth": 0}, "this build has no figure for its RAM"),
        (classifier([]), TIMED, {"max_slowdown": "1%"}, "the release has no figure for its estimated time"),
        (TIMED, TIMED, {"max_slowdown": "1%"}, "the estimate leaves out the KPU"),
        ({}, TIMED, {"max_slowdown": "1%"}, "the release does not have this model"),
        (classifier([]), classifier([0]), {"max_changed_samples": 9}, "the release holds no answers"),
        (classifier([0]), classifier([]), {"max_changed_samples": 9}, "this build has not run"),
        (OTHER_SAMPLE, classifier([0]), {"max_changed_samples": 9}, "no test sample of the release is among"),
        (classifier([0]), classifier([0]), {"max_accuracy_drop": 1}, "no test sample names its class"),
        (classifier([0]), classifier([0]), {"max_hits_lost": 9}, "this build has no figure for its hits"),
        (classifier([0], hits=1), classifier([0, 0], hits=1), {"max_hits_lost": 9}, "the test samples are not those"),
    ],
)
def test_a_limit_that_cannot_be_checked_fails_and_says_why(before, after, limit, why):
    (fault,) = faults(before, after, **limit)
    assert re.match(f"{next(iter(limit))} = .* cannot be checked( for m)?: {why}", fault)


@pytest.mark.parametrize(
    "line", ['max_slowdown = "10"', "max_slowdown = 0.1", 'max_flash_growth = "-1K"', 'max_ram_growth = ""']
)
def test_a_malformed_limit_is_refused_at_its_line(tmp_path, monkeypatch, line):
    project = Project(tmp_path)
    project.write("models/m.onnx", (REPOSITORY / "models/conv2d.onnx").read_bytes())
    project.add_target("t", ["m"], f"[compare]\n{line}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EdgeError, match=rf"targets/t.toml:4: .*{line.split()[0]}"):
        load_project([])


@pytest.mark.parametrize(("ran_on", "count"), [("emulator", 1), ("simulator", 0)])
def test_a_release_holds_no_values_that_this_machines_driver_computed(tmp_path, monkeypatch, ran_on, count):
    project = Project(tmp_path)
    project.write("models/m.onnx", (REPOSITORY / "models/conv2d.onnx").read_bytes())
    project.write("targets/t.toml", 'board = "rk3399"\nmodels = ["m"]\nbackend = "tvm-opencl"')
    monkeypatch.chdir(tmp_path)
    figures = Figures(models={"m": ModelFigures({}, samples=(Sample("", Answer("s", "values", values="0.1")),))})
    assert len(reproducible(figures, load_project([]).targets[0], ran_on).models["m"].samples) == count


@pytest.mark.parametrize("name", ["a|b", "a\\|b", "`", "``` x", "<img src=x>", "[a](b) *c* @d #1", " a ", "a\n# b"])
def test_names_stay_text_in_the_comment(name):
    def model(number):
        sample, layer = Sample("", Answer(name, "class", (number,))), Layer(name, "conv", "", {"macs": number})
        return {name: ModelFigures({}, layers=(layer,), labels=(name, "other"), samples=(sample,))}

    found = comparison(model(1), model(0), version=name, regions={name: Change(1, 2)}, faults=[name], notes=[name])
    blocks = MarkdownIt("commonmark").enable("table").parse(text.markdown(view_of(found)))
    spans, shown = [each for block in blocks for each in block.children or ()], name.replace("\n", "\\n")
    assert {each.type for each in spans} == {"text", "code_inline"}
    assert [each.content for each in spans if each.type == "code_inline"].count(shown) == 6
    assert [each.content for each in blocks if each.type == "fence"] == [f"{shown}\n"] * 2


def test_the_comment_fits_githubs_limit():
    before, after = ({f"m{at}": classifier([each] * 30, ("a" * 500, "b" * 500)) for at in range(30)} for each in (0, 1))
    comment = text.markdown(view_of(comparison(before, after)))
    assert len(comment) < 65_536
    assert "(20 of 30; compare.json has all)" in comment

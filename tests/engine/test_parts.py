"""A step may do without an optional input, and may do part of another task's work."""

import pytest

STEPS = """
Step("_hint", "actions:hint", {"source": %r}, {"result": "build/hint.txt"}, doc="Find a hint", part_of="answer"),
Step("answer", "actions:answer", {"hint": "build/hint.txt"}, {"result": "build/answer.txt"}, optional="hint"),
"""
ACTIONS = """
from build_rules.base.errors import EdgeError
from build_rules.base.result import Result


def hint(source, result):
    if source.read_text() == "bad":
        raise EdgeError("no hint")
    result.write_text(source.read_text()[0])
    return Result("hinted", ("a weak hint",))


def answer(result, hint=None):
    result.write_text(hint.read_text() if hint else "none")
    return Result("answered")
"""


@pytest.fixture
def project(toy, without_workers):
    return toy.declare(STEPS % "in.txt", ACTIONS)


def test_a_part_speaks_as_its_task_and_has_a_row_only_if_it_alone_ran(project):
    for _ in range(2):  # The second run takes the shortcut.
        output = project.doit("answer")
        assert "   answered\n   hinted\n" in output
        assert "warning: answer: a weak hint" in output
        assert "_hint" not in output
        assert list(project.outcomes()) == ["answer"]
    project.write("in.txt", "another")
    project.doit("answer")
    assert project.outcomes() == {"_hint": "ran", "answer": "current"}


def test_an_optional_input_that_cannot_be_built_is_left_out_unless_the_run_needs_it(project):
    project.doit("answer")
    project.write("in.txt", "bad")
    assert "answer: no hint" in project.fails("answer", "_hint")
    assert project.tasks_that("failed") == {"answer"}
    assert (project / "build/answer.txt").read_text() == "a"
    assert 'warning: skipped a step of answer ("Find a hint"): no hint' in project.doit("answer")
    assert 'warning: skipped _hint ("Find a hint"): no hint' in project.doit("-v", 2, "answer")
    assert (project / "build/answer.txt").read_text() == "none"


def test_an_optional_input_that_is_made_from_the_steps_own_output_is_left_out(project):
    project.declare(STEPS % "build/answer.txt", ACTIONS).doit("_hint")
    project.doit("answer")
    assert (project / "build/answer.txt").read_text() == "none"


def test_the_same_holds_if_a_plain_task_closes_the_circle(project):
    plain = """
        def task_copy():
            source = "build/answer.txt"
            return {"actions": [f"cp {source} copy.txt"], "file_dep": [source], "targets": ["copy.txt"]}
    """
    project.declare(STEPS % "copy.txt", ACTIONS, plain).doit("_hint")
    assert (project / "build/hint.txt").read_text() == "n"

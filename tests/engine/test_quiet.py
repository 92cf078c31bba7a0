"""A build names only the tasks that a user knows, unless it is verbose."""

import pytest

STEPS = """
Step("_check", "actions:check", {"source": "in.txt"}, {"result": "build/checked.txt"}),
Step("_copy", "actions:copy", {"source": "build/checked.txt"}, {"result": "build/copy.txt"}),
Step("ship", "actions:copy", {"source": "build/copy.txt"}, {"result": "build/shipped.txt"}),
"""
ACTIONS = """
from build_rules.base.errors import EdgeError
from build_rules.base.result import Result


def check(source, result):
    if source.read_text() == "bad":
        raise EdgeError("it is bad")
    copy(source, result)
    return Result("checked", ("it is weak",))


def copy(source, result):
    result.write_text(source.read_text())
"""
WARNING = "warning: ship: it is weak\n"


@pytest.fixture
def project(toy, without_workers):
    return toy.declare(STEPS, ACTIONS)


def test_an_internal_step_speaks_as_the_task_that_waits_for_it(project):
    assert project.doit("ship") == f".  ship\n   checked\n{WARNING}"
    rows = [(row["task"], row["reason"]) for row in project.json("build/last-run.json")["steps"]]
    assert rows == [(name, "not built here yet") for name in ("_check", "_copy", "ship")]
    assert project.doit("ship") == f"{WARNING}-- ship\n"  # By the shortcut.
    project.write("in.txt", "new")
    assert project.doit("ship") == f".  ship: in.txt changed\n   checked\n{WARNING}"
    project.write("in.txt", "bad")
    assert project.fails("ship") == ".  ship: in.txt changed\nship: it is bad\n"


def test_a_verbose_build_shows_every_step_and_reason(project):
    assert project.doit("-v", 2, "ship").splitlines() == [
        ".  _check: not built here yet",
        "   checked",
        "warning: _check: it is weak",
        ".  _copy: not built here yet",
        ".  ship: not built here yet",
    ]
    assert project.doit("-v", 2, "ship") == "warning: _check: it is weak\n-- ship\n"


def test_an_internal_step_that_is_asked_for_keeps_its_name(project):
    assert project.doit("_copy") == ".  _copy\n   checked\nwarning: _copy: it is weak\n"


def test_a_plain_task_gives_its_name_too(project):
    plain = 'def task_send():\n    return {"actions": ["true"], "file_dep": ["build/copy.txt"]}'
    assert "warning: send: it is weak" in project.declare(STEPS, ACTIONS, plain).doit("send")

"""A step that wants another goes on without it only if that one's failure is skippable."""

import pytest

STEPS = """
Step("shout", "actions:shout", {"source": "in.txt"}, {"result": "build/loud.txt"}, {"counter": COUNTER}, %s),
Step("judge", "actions:judge", {"source": "build/loud.txt"}, {"result": "build/verdict.txt"}, doc="Judge it"),
Step("ship", "actions:reverse", {"source": "plain.txt"}, {"result": "build/back.txt"}, {"counter": COUNTER},
     wants=["judge"]),
"""
JUDGE = """
from build_rules.base.result import Result


def judge(source, result):
    result.write_text("judged")
    word = source.read_text()
    return Result(fault="" if word == "ABC" else f"it is {word}", skippable=word == "LARGE")
"""


@pytest.fixture
def wanting(toy):
    toy.write("plain.txt", "xyz")
    return toy.declare(STEPS % "()", JUDGE)


def test_what_is_wanted_runs_first_and_its_fault_withdraws_the_result(wanting, without_workers):
    wanting.doit("ship")
    assert list(wanting.outcomes()) == ["shout", "judge", "ship"]
    wanting.doit("ship")
    assert wanting.runs() == ["shout", "reverse"]
    wanting.write("in.txt", "wrong")
    assert "judge: it is WRONG" in wanting.fails("ship")
    assert not (wanting / "build/back.txt").exists()


def test_a_skippable_fault_is_a_warning_each_time_unless_the_task_is_needed(wanting):
    wanting.write("in.txt", "large")
    for outcome in ("ran", "current", "current"):
        assert 'warning: skipped judge ("Judge it"): it is LARGE' in wanting.doit("ship")
        assert (wanting.outcomes()["judge"], wanting.outcomes()["ship"]) == ("skipped", outcome)
    assert "judge: it is LARGE" in wanting.fails("ship", "judge")


def test_a_missing_tool_further_up_is_named_once(wanting):
    wanting.declare(STEPS % '["no-such-program"]', JUDGE)
    assert wanting.doit("-n", 2, "ship").count("no-such-program is not installed") == 1
    assert wanting.outcomes() == {"shout": "skipped", "judge": "skipped", "ship": "ran"}
    assert (wanting / "build/back.txt").read_text() == "zyx"


def test_an_action_can_raise_a_skippable_error(wanting):
    judge = """
        def judge(source, result):
            from build_rules.base.errors import EdgeError
            raise EdgeError("no room", skippable=True)
    """
    assert 'warning: skipped judge ("Judge it"): no room' in wanting.declare(STEPS % "()", judge).doit("ship")


PLAIN_TASKS = """
def task_pack():
    return {"actions": ["echo > packed.txt"], "task_dep": ["ship"], "targets": ["packed.txt"]}

def task_deploy():
    return {"actions": None, %s}
"""


@pytest.mark.parametrize("edge", ['"file_dep": ["packed.txt"]', '"task_dep": ["shi*"]', '"setup": ["ship"]'])
def test_a_plain_task_may_reach_the_wanting_step_by_any_kind_of_dependency(edge, wanting):
    wanting.write("in.txt", "large")
    assert "warning: skipped judge" in wanting.declare(STEPS % "()", JUDGE, PLAIN_TASKS % edge).doit("deploy")
    assert (wanting / "build/back.txt").exists()


def test_a_task_that_a_plain_task_needs_through_a_wildcard_is_not_skipped(wanting):
    wanting.write("in.txt", "large")
    wanting.declare(STEPS % "()", JUDGE, PLAIN_TASKS % '"task_dep": ["judg*"]')
    assert "judge: it is LARGE" in wanting.fails("ship", "deploy")


def test_a_skippable_fault_leaves_the_result_even_where_it_fails_the_run(wanting):
    wanting.declare(STEPS % '["no-such-program"]', JUDGE).doit("ship")
    assert "no-such-program is not installed" in wanting.fails("shout")
    assert (wanting / "build/back.txt").exists()


def test_single_says_that_it_leaves_out_a_wanted_step_unless_that_is_current(wanting):
    wanting.doit("judge")
    assert "warning" not in wanting.doit("--single", "ship")
    wanting.write("in.txt", "wrong")
    wanting.fails("ship")
    assert 'warning: skipped judge ("Judge it"): --single was given' in wanting.doit("--single", "ship")

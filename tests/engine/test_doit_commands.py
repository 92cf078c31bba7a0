"""doit's own commands and options, and plain doit tasks beside steps."""

import json

import pytest

from tests.engine.conftest import STEPS

pytestmark = pytest.mark.usefixtures("without_workers")


def test_last_run_says_what_happened_and_why(built):
    built.write("in.txt", "ABC")
    built.doit("reverse")
    report = built.json("build/last-run.json")
    assert report["schema"] == 1
    assert [(step["task"], step["outcome"], step["reason"]) for step in report["steps"]] == [
        ("shout", "ran", "in.txt changed"),
        ("reverse", "current", "nothing changed"),
    ]
    assert report["steps"][0]["seconds"] > 0


def test_always_execute_really_runs(built):
    built.doit("-a", "reverse")
    assert built.runs() == ["shout", "reverse"]


@pytest.mark.parametrize(
    ("words", "rerun"),
    [
        (["forget", "reverse"], ["reverse"]),
        (["forget", "--follow-sub", "reverse"], ["shout", "reverse"]),
        (["forget", "--all"], ["shout", "reverse"]),
        (["clean", "--forget", "shout"], ["shout"]),
    ],
)
def test_a_forgotten_step_really_runs_once(built, words, rerun):
    built.doit(*words)
    built.doit("reverse")
    built.doit("reverse")
    assert built.runs() == rerun


def test_clean_removes_outputs_and_the_store_brings_them_back(built):
    assert "build/back.txt" in built.doit("clean", "--dry-run", "reverse")
    assert (built / "build/back.txt").exists()
    built.doit("clean", "reverse")
    assert [path.name for path in (built / "build").glob("*.txt")] == ["loud.txt"]
    built.doit("reverse")
    assert built.outcomes() == {"shout": "current", "reverse": "restored"}


def test_info_and_list_tell_the_status_and_change_nothing(built):
    assert "up-to-date" in built.doit("info", "reverse")
    assert "U reverse" in built.doit("list", "--status")
    built.write("in.txt", "new")
    before = built.digests("build")
    assert "it needs shout: in.txt changed" in built.fails("info", "reverse")
    assert "R reverse" in built.doit("list", "--status")
    assert built.digests("build") == before


@pytest.mark.parametrize("command", [[], ["info"], ["clean"], ["forget"], ["list"]])
def test_a_misspelt_task_gets_a_suggestion(toy, command):
    assert 'unknown task "revers"; did you mean "reverse"?' in toy.fails(*command, "revers")


def test_a_misspelt_member_of_a_family_fails(toy):
    toy.declare(STEPS.replace('"shout",', '"make:loud",'))
    assert 'did you mean "make:loud"?' in toy.fails("make:lord")
    toy.doit("make")
    assert toy.runs() == ["shout"]


def test_a_wildcard_that_matches_nothing_fails(toy):
    assert "no task matches shut*" in toy.fails("shut*")
    toy.doit("sh*")
    assert toy.runs() == ["shout"]


def test_a_step_goes_after_another_only_if_that_runs_anyway(toy):
    steps = STEPS.replace("build/loud.txt", "in.txt", 2).replace('"result": "in.txt"', '"result": "build/loud.txt"')
    toy.declare(steps.replace("COUNTER}", 'COUNTER}, after=["reverse"]', 1))
    toy.doit("shout")
    assert toy.runs() == ["shout"]
    toy.doit("-a", "shout", "reverse")
    assert toy.runs() == ["reverse", "shout"]


def test_an_output_can_be_asked_for_by_its_path(toy):
    toy.doit("./build/back.txt")
    assert toy.runs() == ["shout", "reverse"]


def test_the_json_reporter_prints_only_json(toy):
    tasks = json.loads(toy.doit("-r", "json", "reverse"))["tasks"]
    assert {task["name"]: task["result"] for task in tasks} == {"shout": "success", "reverse": "success"}


@pytest.mark.parametrize("link", ['"task_dep": ["reverse"]', '"file_dep": ["./build/back.txt"]'])
def test_a_plain_task_can_depend_on_a_step(toy, link):
    params = '"params": [{"name": "port", "long": "port", "default": ""}]'
    action = '"actions": ["cp build/back.txt %(port)s"]'
    toy.declare(dodo=f"def task_ship():\n    return {{{action}, {params}, {link}}}")
    toy.doit("ship", "--port", "shipped", "shout")
    assert (toy / "shipped").read_text() == "CBA"


def test_a_step_waits_for_the_plain_task_that_makes_its_input(toy):
    (toy / "in.txt").unlink()
    toy.declare(dodo='def task_fetch():\n    return {"actions": ["printf hey > in.txt"], "targets": ["./in.txt"]}')
    toy.doit("shout")
    assert (toy / "build/loud.txt").read_text() == "HEY"


def test_an_action_may_be_a_function_of_dodo_py(toy):
    toy.declare(
        'Step("twice", twice, {"sources": ["in.txt", "in.txt"]}, {"result": "made/twice.txt"}, {"between": "-"})',
        dodo="""
        def twice(sources, result, between):
            result.write_text(between.join(source.read_text() for source in sources))
        """,
    )
    toy.doit("twice")
    assert (toy / "made/twice.txt").read_text() == "abc-abc"
    toy.doit("twice")
    assert toy.outcomes() == {"twice": "current"}


def test_a_step_sees_what_a_plain_task_before_it_has_just_written(toy):
    step = 'Step("NAME", "actions:shout", {"source": "in.txt"}, {"result": "build/NAME"}, {"counter": COUNTER}),'
    dodo = 'def task_edit():\n    return {"actions": ["printf new > in.txt"]}'
    toy.declare(step.replace("NAME", "early") + step.replace("NAME", "late"), dodo=dodo)
    toy.doit("early", "late")
    toy.doit("early", "edit", "late")
    assert (toy / "build/late").read_text() == "NEW"

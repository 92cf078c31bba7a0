"""A file whose step has been removed."""

import pytest

from tests.engine.conftest import STEPS

pytestmark = pytest.mark.usefixtures("without_workers")

MAKER, READER = STEPS.replace("build/loud.txt", "made/loud.txt").strip().splitlines()
WARNING = "warning: made/loud.txt is left over from the step shout, which no longer writes it\n  fix: delete it"


@pytest.fixture
def left(toy):
    toy.declare(MAKER + READER).doit("shout")
    return toy.declare(READER)


def test_it_is_named_by_every_build_and_by_clean_until_it_is_kept_as_a_source(left):
    for words in (["reverse"], ["reverse"], ["reverse"], ["clean", "-a"]):
        assert WARNING in left.doit(*words)
    left.doit("forget", "./made/loud.txt")
    assert "warning" not in left.doit("reverse")
    assert (left / "made/loud.txt").read_text() == "ABC"
    assert left.runs() == ["shout", "reverse"]


def test_it_is_named_after_its_step_has_run_with_another_output(left):
    assert WARNING in left.declare(MAKER.replace("made/", "new/")).doit("shout")


def test_it_is_not_named_once_it_is_a_plain_tasks_or_changed_or_gone(left):
    plain = 'def task_own():\n    return {"actions": [], "targets": ["./made/loud.txt"]}'
    assert "warning" not in left.declare(READER, dodo=plain).doit("clean", "-a")
    left.declare(READER).write("made/loud.txt", "mine")
    assert "warning" not in left.doit("clean", "-a")
    (left / "made/loud.txt").unlink()
    assert "warning" not in left.doit("clean", "-a")


def test_one_in_build_is_named_only_while_a_step_reads_it(built):
    maker, reader = STEPS.strip().splitlines()
    assert WARNING.replace("made/", "build/") in built.declare(reader).doit("reverse")
    assert "warning" not in built.declare(maker).doit("shout")

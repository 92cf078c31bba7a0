"""Any iterable may stand where a Step takes a list."""

from pathlib import Path

import pytest

from build_rules import Step

pytestmark = pytest.mark.usefixtures("without_workers")

JOIN = """
def join(parts, result, words=()):
    result.write_text("".join(part.read_text() for part in parts) + "".join(map(str, words)))
"""
NAMES = "qwertyuiop"


def test_two_steps_get_the_files_of_one_glob_and_follow_their_edits(toy):
    step = 'Step("NAME", "actions:join", {"parts": FILES}, {"result": "build/NAME"}),'
    dodo = 'from pathlib import Path\nFILES = Path("data").glob("*.txt")'
    toy.declare(step.replace("NAME", "left") + step.replace("NAME", "right"), JOIN, dodo)
    for name in NAMES:
        toy.write(f"data/{name}.txt", name)
    toy.doit("left", "right")
    assert (toy / "build/left").read_text() == (toy / "build/right").read_text() == "eiopqrtuwy"
    toy.write("data/e.txt", "E")
    assert "left: data/e.txt changed" in toy.doit("left")


@pytest.mark.parametrize(
    ("kind", "order"),
    [(iter, "eiopqrtuwy"), (set, "eiopqrtuwy"), (list, NAMES), (lambda paths: dict(enumerate(paths)).values(), NAMES)],
)
def test_inputs_keep_their_own_order_or_else_are_sorted(kind, order):
    step = Step("s", "a:b", {"parts": kind(map(Path, NAMES))})
    for _ in range(2):
        assert "".join(map(str, step.inputs["parts"])) == order


@pytest.mark.parametrize("field", ["tools", "after", "wants"])
@pytest.mark.parametrize("kind", [iter, set, "".join])
def test_names_may_be_an_iterator_a_set_or_one_name(field, kind):
    step = Step("s", "a:b", **{field: kind(["gcc"])})
    assert list(getattr(step, field)) == list(getattr(step, field)) == ["gcc"]


@pytest.mark.parametrize(
    ("words", "joined"), [("reversed('abc')", "cba"), ("set('cab')", "abc"), ("range(3, 0, -1)", "321")]
)
def test_an_option_may_be_any_iterable_and_so_may_the_steps(toy, words, joined):
    step = f'Step("join", "actions:join", {{"parts": []}}, {{"result": "build/out"}}, {{"words": {words}}})'
    toy.declare(step, JOIN)
    toy.write("dodo.py", (toy / "dodo.py").read_text().replace("steps=[", "steps=iter([").replace("\n])", "]))"))
    toy.doit("join")
    assert (toy / "build/out").read_text() == joined


def test_an_iterator_deeper_in_an_input_or_an_option_is_refused(toy):
    toy.declare('Step("odd", "actions:shout", {"source": {"a": iter(["in.txt"])}})')
    assert "odd: an input must be a path, or a list or dict of paths" in toy.fails("odd")
    toy.declare('Step("odd", "actions:shout", options={"words": [iter([1])]})')
    assert "a list_iterator is not a JSON value\n  fix: use numbers, texts, lists" in toy.fails("odd")

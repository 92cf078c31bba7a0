"""A flag's value may hold "=", although doit takes any such word for a variable."""

import pytest

DODO = """
from doit import get_var
from build_rules.engine.doit_command import doit_tasks
from build_rules.engine.step import Command, Flag

FLAGS = [Flag("input", ""), Flag("port", "", shared=True), Flag("stream", "", "switch")]


def task_edge():
    yield from doit_tasks(lambda: [Command("infer:t", "showing:show", flags=FLAGS), Command("other", "showing:show")])


def task_plain():
    params = [dict(name="to", short="t", default=None), dict(name="input", long="input", type=bool, default=False)]
    return dict(actions=[lambda to, input: print("@", to, input, get_var("lr"))], params=params, verbosity=2)
"""
SHOWING = """
from doit import get_var


def show(say, **flags):
    if flags:
        say(f"@ {flags['input']} {flags['port']} {flags['stream']} {get_var('lr')}")
"""


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("infer:t --input lr=0.1/x.npy", "lr=0.1/x.npy None False None"),
        ("run -n 2 infer:* --inp a=b --port loop://?logging=error --stream", "a=b loop://?logging=error True None"),
        ("lr=5 infer:t --input lr=0.1/x.npy", "lr=0.1/x.npy None False 5"),
        ("infer:t --stream lr=5 --input=a=b x=y", "a=b None True 5"),
        ("infer:t --input --port lr=5", "--port None False 5"),
        ("-k other --port a=b infer:t", "None a=b False None"),
        ("plain -t a=b --input lr=5", "a=b True 5"),
    ],
)
def test_values_and_variables_are_told_apart(toy, words, shown):
    toy.write("dodo.py", DODO)
    toy.write("showing.py", SHOWING)
    assert f"@ {shown}\n" in toy.doit(*words.split())

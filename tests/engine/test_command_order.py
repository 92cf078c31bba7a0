"""The order of commands under `-n`. Each notes its start and its end, with time between for another to start."""

import pytest

DODO = """
from build_rules.engine.doit_command import doit_tasks
from build_rules.engine.step import Command, Flag, Step

PORT = Flag("port", "", shared=True)


def command(name, **more):
    return Command(name, "noting:note", options={"name": name}, **more)


def task_edge():
    checks = [command(name, flags=[PORT], without_flags=Step(name, "noting:note")) for name in ("check:a", "check:b")]
    yield from doit_tasks(lambda: [*checks, command("pack:a"), command("ship", needs=["pack:a"]), command("send")])
"""
NOTING = """
import time


def note(name, say, port=None):
    say(f"@{name}")
    time.sleep(0.2)
    say(f"@{name}")
"""


@pytest.mark.parametrize(
    ("words", "order"),
    [
        ("ship pack:a", "pack:a ship"),
        ("pack send", "pack:a send"),
        ("send check --port P", "send check:a check:b"),
    ],
)
def test_commands_run_one_at_a_time_however_they_are_named(toy, words, order):
    toy.write("dodo.py", DODO)
    toy.write("noting.py", NOTING)
    said = [word[1:] for word in toy.doit("-n", 3, *words.split()).split() if word.startswith("@")]
    assert said[::2] == said[1::2] == order.split()

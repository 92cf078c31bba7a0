from textwrap import dedent

import pytest

from tests.projects import Project

ACTIONS = """
import os, signal, sys, time
from pathlib import Path


def note(counter, word):
    with open(counter, "a") as file:
        file.write(word + "\\n")


def shout(source, result, counter, suffix=""):
    note(counter, "shout")
    result.write_text(source.read_text().upper() + suffix)


def reverse(source, result, counter):
    note(counter, "reverse")
    result.write_text(source.read_text()[::-1])
"""

STEPS = """
Step("shout", "actions:shout", {"source": "in.txt"}, {"result": "build/loud.txt"}, {"counter": COUNTER}),
Step("reverse", "actions:reverse", {"source": "build/loud.txt"}, {"result": "build/back.txt"}, {"counter": COUNTER}),
"""


class Toy(Project):
    """A project of the user's own steps. Its actions count their runs in a file outside, the tests' oracle."""

    def declare(self, steps=STEPS, actions="", dodo=""):
        self.counter = self.folder.with_name("counter")
        self.counter.touch()
        self.write("actions.py", ACTIONS + "\n\n" + dedent(actions))
        self.write(
            "dodo.py",
            f"from build_rules import Step, project_tasks\nCOUNTER = {str(self.counter)!r}\n{dedent(dodo)}\n"
            f"task_edge, DOIT_CONFIG = project_tasks(steps=[\n{dedent(steps)}\n])\n",
        )
        return self

    def runs(self):
        """The actions that have really run since the last call."""
        words = self.counter.read_text().split()
        self.counter.write_text("")
        return words


@pytest.fixture
def toy(tmp_path):
    project = Toy(tmp_path / "project", empty_store=True).declare()
    project.write("in.txt", "abc")
    return project


@pytest.fixture
def built(toy):
    toy.doit("reverse")
    assert toy.runs() == ["shout", "reverse"]
    return toy

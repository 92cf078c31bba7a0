import shutil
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


class Forked(Project):
    """A project with an empty store, whose workers start as new programs."""

    warm = False

    def __init__(self, folder, cache=None):
        super().__init__(folder, cache, empty_store=True)


@pytest.fixture
def without_workers(monkeypatch):
    """Run the actions of a serial build in doit's own process. This suits tests of which steps run, and not of how."""
    monkeypatch.setattr(Forked, "workers", False)


class Toy(Forked):
    """A project of the user's own steps. Its actions count their runs in a file outside, the tests' oracle."""

    counter = None  # One file for all tests, so that a copy of a built project has the same keys.

    def declare(self, steps=STEPS, actions="", dodo=""):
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


def new_toy(folder):
    Toy.counter.write_text("")
    project = Toy(folder / "project").declare()
    project.write("in.txt", "abc")
    return project


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    Toy.counter = tmp_path_factory.mktemp("counter") / "counter"
    project = new_toy(tmp_path_factory.mktemp("built"))
    project.doit("reverse")
    assert project.runs() == ["shout", "reverse"]
    return project


@pytest.fixture
def toy(tmp_path, built_once):
    return new_toy(tmp_path)


@pytest.fixture
def built(toy, built_once):
    """The toy after `doit reverse`."""
    shutil.copytree(built_once.folder.parent, toy.folder.parent, dirs_exist_ok=True)
    return toy

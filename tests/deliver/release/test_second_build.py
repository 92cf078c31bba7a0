"""What differs around the second build, as a plain doit task sees it."""

import json

import pytest

from tests.projects import Project

DODO = """
import json, os, time
from pathlib import Path
from build_rules.engine.doit_command import doit_tasks
from build_rules.engine.step import Command
from build_rules.deliver.release import recipe, second_build

DOIT_CONFIG = {"default_tasks": []}


def look():
    facts = dict(folder=os.getcwd(), zone=time.timezone, locale=os.environ["LC_ALL"], hash=hash("a"))
    facts |= dict(umask=os.umask(0), stale=os.path.exists("out.txt"), note=Path("note.txt").read_text())
    os.umask(facts["umask"])
    with open(os.environ["SEEN"], "a") as seen:
        print(json.dumps(facts), file=seen)
    Path("out.txt").write_text("the same")


def task_look():
    return {"actions": [look], "targets": ["out.txt"]}


def twice(run, say):
    with second_build.reproduced(run, "look", recipe.find(run, ["look"], []), None, []):
        pass


def task_edge():
    yield from doit_tasks(lambda: [Command("twice", "dodo:twice", sees_run=True)])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("zone", "locale", "seed", "umask"), [("UTC", "C.UTF-8", "0", 0o022), ("FAR-13:45", "C", "1", 0o077)]
)
def test_the_surroundings_differ_whatever_they_were(tmp_path, zone, locale, seed, umask):
    project = Project(tmp_path / "project")
    project.write("dodo.py", DODO)
    project.write("note.txt", "not declared")
    env = {"SEEN": str(tmp_path / "seen"), "TZ": zone, "LC_ALL": locale, "PYTHONHASHSEED": seed}
    project.doit("look", "twice", env=env, umask=umask)
    first, second = map(json.loads, (tmp_path / "seen").read_text().splitlines())
    assert {fact for fact in first if first[fact] != second[fact]} == {"folder", "zone", "locale", "hash", "umask"}

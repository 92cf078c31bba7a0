"""A command that gives up the project lock, as `monitor` does, beside steps that need it."""

DODO = """
from pathlib import Path

from build_rules.engine.doit_command import doit_tasks
from build_rules.engine.step import Command, Step

STEP = Step("slow", "actions:slow", {}, {"result": "build/slow.txt"}, {"here": str(Path.cwd())})
WATCH = Command("watch", "watching:watch", holds_lock=False)


def task_gate():
    return {"actions": ["while [ ! -e started ]; do sleep 0.05; done"]}


def task_edge():
    for task in doit_tasks(lambda: [STEP, WATCH]):
        task.task_dep += ["gate"] * (task.name == "watch")
        yield task
"""
SLOW = """
def slow(result, here):
    Path(here, "started").touch()
    while not Path(here, "watching").exists():
        time.sleep(0.05)
    result.write_text("done")
"""
WATCHING = """
from pathlib import Path

from build_rules.engine.state import lock_project


def watch(say):
    Path("watching").touch()
    lock_project(lambda: None).release()
    say(f"the lock came free, and the step had finished: {Path('build/slow.txt').exists()}")
"""


def test_the_lock_is_given_up_once_the_running_steps_have_finished(toy):
    toy.declare("", SLOW)
    toy.write("dodo.py", DODO)
    toy.write("watching.py", WATCHING)
    assert "the step had finished: True" in toy.doit("-n", "2", "slow", "watch")
    assert toy.outcomes()["slow"] == "ran"

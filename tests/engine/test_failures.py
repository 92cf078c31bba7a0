"""Actions that fail, die or misbehave, and builds that are killed."""

import signal

import pytest

from build_rules.engine.records import empty_log
from tests.engine.conftest import STEPS
from tests.projects import REPOSITORY
from tests.waiting import is_running, wait_for

pytestmark = pytest.mark.slow

ODD = 'Step("odd", "actions:odd", {"source": "in.txt"}, {"result": "build/odd.txt"}),'
# What hatchling's editable wheels run as Python starts.
EDITABLE = """
from editables.redirector import RedirectingFinder
RedirectingFinder.install()
RedirectingFinder.map_module("helper", "FILE")
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "odd: the action did not write its output build/odd.txt"),
        ("sys.exit(0)", "odd: the action called sys.exit(0)"),
        ("os._exit(0)", "odd: the action's process exited with code 0"),
        ("return False", "odd: the action returned False"),
        ("1 / 0", "odd: ZeroDivisionError: division by zero\n  at actions.py:"),
        ('open("undeclared.txt")', "add it to `inputs`"),
        ("import helper", "add it to `inputs`"),
    ],
)
def test_a_faulty_action_fails_its_step_with_the_cause(toy, body, message):
    toy.write("undeclared.txt", "here")
    toy.write("helper.py", "")
    toy.declare(ODD, f"def odd(source, result):\n    {body}")
    assert message in toy.fails("odd")
    assert toy.outcomes() == {"odd": "failed"}


def test_an_external_action_fails_by_returning_false_though_an_old_output_is_there(toy):
    toy.write("made.txt", "old")
    toy.declare(
        'Step("odd", "actions:odd", outputs={"result": "made.txt"}, external=True)',
        "def odd(result, log):\n    return False",
    )
    assert "odd: the action returned False" in toy.fails("odd")


def test_pythonpath_does_not_let_an_action_import_an_undeclared_file(toy):
    toy.write("helper.py", "")
    toy.declare(ODD, "def odd(source, result):\n    import helper\n    result.touch()")
    assert "add it to `inputs`" in toy.fails("odd", env={"PYTHONPATH": f"{REPOSITORY}:."})
    toy.declare(
        ODD.replace('"in.txt"', '"helper.py"'), "def odd(source, result):\n    import helper\n    result.touch()"
    )
    toy.doit("odd")


@pytest.mark.parametrize(
    "read",
    ["__import__('helper').WORD", """os.popen(f"{sys.executable} -c 'import helper; print(helper.WORD)'").read()"""],
)
def test_a_pythonpath_folder_beside_the_project_is_imported_only_as_an_input(toy, tmp_path, read):
    action, env = f"def odd(source, result):\n    result.write_text({read}[0])", {"PYTHONPATH": f"{REPOSITORY}:../lib"}
    toy.write("../lib/helper.py", "WORD = 'a'")
    toy.declare(ODD, action).fails("odd", env=env)
    assert "No module named 'helper'" in (toy / "build/logs/odd.log").read_text()
    toy.declare(ODD.replace("in.txt", "../lib"), action)
    for word in "bc":
        toy.write("../lib/helper.py", f"WORD = '{word}'")
        toy.doit("odd")
        assert (toy / "build/odd.txt").read_text() == word


def test_a_pythonpath_folder_of_installed_packages_is_imported_but_not_an_editable_one(toy):
    toy.write("../site/installed.py", "")
    toy.write("../site/installed-1.dist-info/METADATA", "")
    toy.write("../lib/helper.py", "")
    toy.write("../site/sitecustomize.py", EDITABLE.replace("FILE", str(toy / "../lib/helper.py")))
    toy.declare(ODD, "def odd(source, result):\n    import installed, helper")
    assert "No module named 'helper'" in toy.fails("odd", env={"PYTHONPATH": f"{REPOSITORY}:../site"})


@pytest.mark.parametrize("kind", ["thread", "process"])
def test_a_killed_worker_fails_its_step_and_the_others_go_on(toy, kind):
    toy.declare(ODD + STEPS, "def odd(source, result):\n    os.kill(os.getpid(), signal.SIGKILL)")
    assert "odd: the action's process was killed by signal 9" in toy.fails("-c", "-n", 2, "-P", kind, "odd", "reverse")
    assert toy.outcomes() == {"odd": "failed", "shout": "ran", "reverse": "ran"}


def test_a_failure_takes_away_the_results_that_no_longer_hold(built):
    built.write("in.txt", b"\xff")
    assert "log: build/logs/shout.log" in built.fails("reverse")
    assert "UnicodeDecodeError" in (built / "build/logs/shout.log").read_text()
    assert not list((built / "build").glob("*.txt"))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_build_stopped_in_mid_write_leaves_no_half_file_and_no_process(toy, tmp_path, how):
    mark = tmp_path / "pids"
    toy.declare(
        STEPS + ODD.replace('"in.txt"', '"build/loud.txt"'),
        f"""
        def odd(source, result):
            import subprocess
            result.write_text("half")
            if not os.path.exists("{mark}"):
                child = subprocess.Popen(["sleep", "600"])
                Path("{mark}").write_text(f"{{os.getpid()}} {{child.pid}}")
                child.wait()
            result.write_text("whole")
        """,
    )
    with toy.start("odd") as build:
        pids = wait_for(lambda: mark.exists() and mark.read_text().split())
        build.send_signal(how)
        assert "Traceback" not in build.communicate()[0]
    wait_for(lambda: not any(map(is_running, pids)))
    assert not (toy / "build/odd.txt").exists()
    toy.doit("odd")
    assert toy.outcomes() == {"shout": "current", "odd": "ran"}
    assert (toy / "build/odd.txt").read_text() == "whole"
    assert not list((toy.cache / "scratch").iterdir())


def test_an_output_folder_never_replaces_the_users_own_files(toy):
    toy.declare(ODD.replace("build/odd.txt", "notes/"), 'def odd(source, result):\n    (result / "new").touch()')
    toy.write("notes/mine.txt", "precious")
    assert "notes holds mine.txt, which this step did not write" in toy.fails("odd")
    toy.fails("clean", "odd")
    assert (toy / "notes/mine.txt").read_text() == "precious"


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ('Step("odd", lambda: None)', "cannot be called by name"),
        ('Step("odd", "nowhere:run")', "module nowhere was not found"),
        ('Step("odd", "actions:nothing")', "actions.py has no function nothing"),
        ('Step("odd", "actions:shout", {"source": "in.txt"})', "missing a required argument: 'result'"),
        ('Step("odd", "actions:shout", {"source": "inn.txt"})', 'inn.txt does not exist; did you mean "in.txt"?'),
        ('Step("odd", "actions:shout", options={"when": object()})', "an option cannot be part of a key"),
        ('Step("odd", "actions:shout", outputs={"result": "../out"})', "is not inside the project"),
        ('Step("odd", "actions:shout", {"source": "a"}, {"result": "a/b"})', "wait for each other: odd -> odd"),
        ('Step("odd", "actions:shout", {"source": "a"}, {"source": "b"})', '"source" names two arguments'),
        ('Step("odd", "actions:shout", inputs=["in.txt"])', "inputs must be a dict"),
        (ODD + ODD, "two tasks are called odd"),
        (ODD + ODD.replace('"odd"', '"even"'), "overlaps an output of odd"),
        ('{"name": "odd"}', "takes Steps, not a dict"),
    ],
)
def test_a_wrongly_declared_step_is_explained(toy, without_workers, steps, message):
    assert message in toy.declare(steps).fails("odd")


def test_a_file_name_that_is_not_utf_8_is_named(toy):
    toy.declare('Step("odd", "actions:odd", {"source": "data"}, {"result": "build/odd.txt"}),')
    toy.write("data/caf\udce9.txt", "")
    assert "data/caf\\xe9.txt: the name is not UTF-8\n  fix: rename" in toy.fails("odd")


def test_a_refused_group_withholds_its_old_files_from_their_readers(toy):
    toy.write(
        "dodo.py",
        """
        from build_rules.engine.doit_command import doit_tasks
        from build_rules.engine.step import Group, Step

        def task_edge():
            reader = Step("read", "actions:shout", {"source": "old/in.txt"})
            yield from doit_tasks(lambda: [reader, Group("make", refusal="it is broken", withholds=["old"])])
        """,
    )
    toy.write("old/in.txt", "stale")
    assert "make: it is broken" in toy.fails("read")
    assert "it is broken" in toy.fails("info", "make")


def test_tasks_whose_names_differ_in_a_sign_have_separate_logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [empty_log(name).name for name in ("image:a-b", "image:a b", "image:a/b")]
    assert names == ["image-a-b.log", "image-a%20b.log", "image-a%2Fb.log"]

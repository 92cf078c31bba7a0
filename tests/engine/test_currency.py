"""What makes a step run again, and what does not. Stock doit is wrong on most of these."""

import os
import shutil
import time

import pytest

from build_rules.engine.files import walk
from tests.engine.conftest import STEPS, Toy

pytestmark = pytest.mark.usefixtures("without_workers")


def test_a_second_build_runs_nothing(built):
    built.doit("reverse")
    assert built.runs() == []
    assert built.outcomes() == {"shout": "current", "reverse": "current"}
    assert (built / "build/back.txt").read_text() == "CBA"


def test_touching_an_input_runs_nothing(built):
    os.utime(built / "in.txt", (1, 1))
    built.doit("reverse")
    assert built.tasks_that("current") == {"shout", "reverse"}


def test_new_content_with_the_same_size_and_mtime_rebuilds(built):
    time.sleep(2.1)  # Only a file this old has its digest remembered.
    built.doit("reverse")
    before = (built / "in.txt").stat()
    built.write("in.txt", "xyz")
    os.utime(built / "in.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ".  shout: in.txt changed" in built.doit("reverse")
    assert (built / "build/back.txt").read_text() == "ZYX"


def test_a_step_whose_output_comes_out_the_same_stops_the_rebuild(built):
    built.write("in.txt", "ABC")
    built.doit("reverse")
    assert built.runs() == ["shout"]


def test_a_changed_action_rebuilds(built):
    built.write("actions.py", (built / "actions.py").read_text().replace(".upper()", ".title()"))
    assert "shout: actions.py changed" in built.doit("reverse")
    assert (built / "build/back.txt").read_text() == "cbA"


def test_a_changed_option_rebuilds(built):
    built.declare(STEPS.replace("COUNTER}", 'COUNTER, "suffix": "!"}', 1))
    assert 'shout: suffix changed from null to "!"' in built.doit("reverse")
    assert (built / "build/back.txt").read_text() == "!CBA"


def test_a_changed_tool_rebuilds(toy, tmp_path):
    toy.declare(
        'Step("ask", "actions:ask", outputs={"result": "build/answer"}, tools=["oracle"])',
        'def ask(result):\n    result.write_text(os.popen("oracle").read())',
    )
    tool = tmp_path / "bin" / "oracle"
    tool.parent.mkdir()
    env = {"PATH": f"{tool.parent}:{os.environ['PATH']}"}
    assert "ask: oracle is not installed" in toy.fails("ask", env=env)
    for answer in ("1", "2"):
        tool.write_text(f"#!/bin/sh\nprintf {answer}")
        tool.chmod(0o755)
        output = toy.doit("ask", env=env)
        assert (toy / "build/answer").read_text() == answer
    assert "the tool oracle changed" in output


@pytest.mark.parametrize("damage", ["edited", ""])
def test_an_edited_or_truncated_output_is_restored(built, damage):
    built.write("build/back.txt", damage)
    assert "reverse: restored from the store (build/back.txt was edited)" in built.doit("reverse")
    assert (built / "build/back.txt").read_text() == "CBA"
    assert built.runs() == []


def test_going_back_to_an_earlier_input_restores(built):
    built.write("in.txt", "other")
    built.doit("reverse")
    built.runs()
    built.write("in.txt", "abc")
    built.doit("reverse")
    assert (built.runs(), built.tasks_that("restored")) == ([], {"shout", "reverse"})
    assert (built / "build/back.txt").read_text() == "CBA"


def test_another_checkout_shares_the_store(built, tmp_path):
    other = Toy(tmp_path / "other checkout", cache=built.cache).declare()
    other.write("in.txt", "abc")
    other.doit("reverse")
    assert other.tasks_that("restored") == {"shout", "reverse"}


def test_a_key_does_not_hold_the_place_of_an_outside_input(toy, tmp_path):
    for place in ("here", "there"):
        (tmp_path / place).mkdir()
        (tmp_path / place / "in.txt").write_text("far")
        toy.declare(STEPS.replace('"in.txt"', repr(str(tmp_path / place / "in.txt"))))
        toy.doit("shout")
    assert toy.runs() == ["shout"]
    assert (toy / "build/loud.txt").read_text() == "FAR"


def test_a_reason_names_a_placed_input_by_its_place_and_an_outside_one_by_its_path(toy, tmp_path):
    shipped, own = tmp_path / "shipped.txt", tmp_path / "own.txt"
    steps = STEPS.replace('"in.txt"', f'Input(Path({str(shipped)!r}), at="firmware/in.txt")')
    toy.declare(
        steps.replace('{"source": "build/loud.txt"}', repr({"source": str(own)})),
        dodo="from pathlib import Path\nfrom build_rules.engine.step import Input",
    )
    for text in ("old", "new"):
        shipped.write_text(text)
        own.write_text(text)
        toy.doit("shout", "reverse")
    reasons = [step["reason"] for step in toy.json("build/last-run.json")["steps"]]
    assert reasons == ["firmware/in.txt changed", f"{own.as_posix()} changed"]


def test_a_folder_is_an_input_and_an_output(toy):
    toy.declare(
        'Step("copy", "actions:copy", {"source": "data"}, {"result": "build/copy/"})',
        "def copy(source, result):\n    import shutil\n    shutil.copytree(source, result, dirs_exist_ok=True)",
    )
    toy.write("data/old.txt", "1")
    toy.write("data/deep/run.sh", "2").chmod(0o755)
    toy.doit("copy")
    (toy / "data/old.txt").rename(toy / "data/new.txt")
    assert "data/new.txt is new (and 1 more)" in toy.doit("copy")
    assert toy.digests("build/copy") == toy.digests("data")
    shutil.rmtree(toy / "build")
    toy.doit("copy")
    assert toy.outcomes() == {"copy": "restored"}
    assert os.access(toy / "build/copy/deep/run.sh", os.X_OK)
    assert not os.access(toy / "build/copy/new.txt", os.X_OK)


def test_a_folders_links_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "root/deep").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/file").touch()
    for link, to in (("root/out", "other"), ("root/deep/up", "root"), ("other/back", "root"), ("root/.#a", "gone")):
        (tmp_path / link).symlink_to(tmp_path / to)
    assert list(walk(str(tmp_path / "root"))) == ["out/file"]


def test_a_broken_link_in_an_input_folder_is_named_even_if_the_step_was_current(toy):
    toy.declare(
        'Step("count", "actions:count", {"source": "data"}, {"result": "build/count"})',
        "def count(source, result):\n    result.touch()",
    )
    toy.write("data/deep/a.txt", "")
    toy.doit("count")
    (toy / "data/deep/b.txt").symlink_to("../gone")
    assert "count: data/deep/b.txt is a link to ../gone, which does not exist" in toy.fails("count")
    assert not (toy / "build/count").exists()


def test_a_broken_link_in_an_output_folder_is_named(toy):
    toy.declare(
        'Step("link", "actions:link", outputs={"result": "build/made/"})',
        'def link(result):\n    (result / "a").symlink_to("gone")',
    )
    assert "link: build/made/a is a link to gone, which does not exist" in toy.fails("link")


def test_two_spellings_of_a_path_are_one_file(toy):
    toy.declare(STEPS.replace('"source": "build/loud.txt"', '"source": "./build/../build/loud.txt"'))
    toy.doit("reverse")
    assert toy.runs() == ["shout", "reverse"]


def test_a_newly_included_nested_header_is_followed(toy):
    toy.declare(
        'Step("cpp", "actions:cpp", {"source": "src"}, {"result": "build/main.i"}, tools=["cc"])',
        'def cpp(source, result):\n    return os.system(f"cc -E -P {source}/main.c -o {result}") == 0',
    )
    toy.write("src/main.c", '#include "outer.h"')
    toy.write("src/outer.h", "")
    toy.doit("cpp")
    toy.write("src/outer.h", '#include "inner.h"')
    for value in ("first", "second"):
        toy.write("src/inner.h", value)
        toy.doit("cpp")
        assert (toy / "build/main.i").read_text().strip() == value


def test_an_input_edited_during_the_action_is_not_recorded_as_built(toy):
    options = {"real": str(toy / "in.txt")}
    toy.declare(
        f'Step("edit", "actions:edit", {{"source": "in.txt"}}, {{"result": "build/out"}}, {options})',
        'def edit(source, result, real):\n    Path(real).write_text("late")\n    result.write_text(source.read_text())',
    )
    toy.doit("edit")
    assert (toy / "build/out").read_text() == "abc"
    toy.doit("edit")
    assert (toy / "build/out").read_text() == "late"


@pytest.mark.parametrize("part", ["cas", "ac"])
def test_a_damaged_store_costs_only_a_rebuild(built, part):
    for file in (built.cache / part).glob("*/*"):
        file.write_text("rot")
    shutil.rmtree(built / "build")
    built.doit("reverse")
    assert built.runs() == ["shout", "reverse"]
    assert (built / "build/back.txt").read_text() == "CBA"


def test_a_damaged_state_file_costs_only_a_look_in_the_store(built):
    built.write("build/.edge/state.json", '{"receipts": {"sho')
    built.doit("reverse")
    assert built.tasks_that("restored") == {"shout", "reverse"}


def test_an_external_step_always_runs_and_later_steps_key_on_its_output(toy):
    vendor = """
        def vendor(result, log):
            result.write_text(os.environ["WORD"] + Path("in.txt").read_text())
    """
    steps = 'Step("vendor", "actions:vendor", outputs={"result": "build/loud.txt"}, external=True),\n'
    toy.declare(steps + STEPS.strip().splitlines()[1], vendor)
    for word, reruns in (("x", ["reverse"]), ("x", []), ("y", ["reverse"])):
        toy.doit("reverse", env={"WORD": word})
        assert (toy.outcomes()["vendor"], toy.runs()) == ("ran", reruns)
        assert (toy / "build/back.txt").read_text() == f"cba{word}"

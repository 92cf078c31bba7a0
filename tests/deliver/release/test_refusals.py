"""What a release refuses or owns up to. The target's image is one quick step, so that a second build costs little."""

import os
import re
import shutil

import pytest

from tests.deliver.release.repositories import DESCRIBING, TASK, Checkout, commit_all, git

pytestmark = pytest.mark.slow

DODO = f"""
from build_rules import Step, project_tasks
from build_rules.engine.doit_command import doit_tasks
from build_rules.project.load import load_project
from build_rules.deliver.release import lock
from build_rules.rules.release import with_releases
from build_rules.tools.programs import Package
{TASK}
_, DOIT_CONFIG = project_tasks()
FOLDERS = dict(folders=["app", "../lib"])
STEPS = [Step("image:t", "packing:pack", FOLDERS, dict(image="build/t/firmware.bin"), tools=[Package("numpy")])]
DESCRIPTIONS = dict(code="build/t/codegen/m.json", bundle="build/t/bundle/bundle.json")
STEPS.append(Step("memory:t", "packing:describe", outputs=DESCRIPTIONS))


def task_edge():
    yield from doit_tasks(lambda: with_releases(load_project(), STEPS), lock.review)
"""
PACKING = """
def pack(folders, image):
    image.write_bytes(b"".join(file.read_bytes() for folder in folders for file in sorted(folder.iterdir())))


def describe(code, bundle):
    code.write_text('{"name": "m", "inputs": [], "outputs": [], "arena_bytes": 0, "weight_bytes": 0}')
    bundle.write_text(
        '{"build_id": "", "board": "", "backend": "", "emulator": null, "program": "", "models": [], "libraries": [],'
        '"platform": {"arch": "x86_64", "cpu": "x", "cores": 1, "glibc": "2.31", "glibcxx": "3.4.28"},'
        '"board_libraries": [], "files": []}'
    )
"""
SALTING = """
import os
from pathlib import Path


def salt(header):
    Path(header).write_text(f"// {os.urandom(8).hex()}")
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    home = tmp_path_factory.mktemp("quick") / "lr=0.1"  # doit takes a word with "=" in it for a variable.
    project = Checkout(home / "top", home / "cache")
    files = {"dodo.py": DODO, "packing.py": PACKING, "describing.py": DESCRIBING, "app/main.c": "main"}
    files |= {"targets/t.toml": 'board = "mlu270"\nmodels = ["m"]', "models/m.cambricon": "model", "../lib/a.h": "a"}
    for name, text in files.items():
        project.write(name, text)
    (project / "libc.so").symlink_to("/a/copied/root/has/such/links")
    project.lock_and_tag()
    project.doit("release")
    return project


@pytest.fixture
def clone(released, tmp_path):
    return released.clone(tmp_path / "clone")


def test_a_release_is_rebuilt_from_its_own_sources_only(released, tmp_path):
    clone = released.clone(tmp_path / "clone", cache=tmp_path / "empty cache")
    rebuild = ("check-release", released / "dist/t", "--rebuild")
    assert "reproduced t v1.2.0 byte for byte" in clone.edge(*rebuild)
    assert not (clone / "dist").exists()
    git(clone.top, "tag", "-a", "-m", "This changes what git describes", "v9")
    assert "firmware.bin differs" in clone.edge(*rebuild, code=1)
    clone.write("describing.py", DESCRIBING + "# Edited.\n")
    output = clone.edge(*rebuild, code=1)
    assert "describing.py has changed" in output
    assert git(clone.top, "rev-parse", "HEAD").strip() in output


def test_uncommitted_inputs_are_refused_unless_allowed(clone):
    clone.write("../lib/a.h", "edited")
    clone.write("app/new.h", "")
    assert "../lib/a.h is changed\n  app/new.h is not in git\n" in clone.fails("release:t")
    assert not (clone / "dist").exists()
    assert "SOURCE_DATE_EPOCH" in clone.fails("release", "--allow-dirty", env={"SOURCE_DATE_EPOCH": "today"})
    clone.doit("release", "--allow-dirty", env={"SOURCE_DATE_EPOCH": "1234"})
    manifest = clone.json("dist/t/manifest.json")
    assert (manifest["version"], manifest["time"]) == ("v1.2.0-dirty", 1234)
    assert manifest["git"]["uncommitted"] == ["../lib/a.h", "app/new.h"]


def test_a_project_outside_git_can_release(clone):
    shutil.rmtree(clone.top / ".git")
    assert "not in git" in clone.doit("release:t", "--version", "2.0")
    manifest = clone.json("dist/t/manifest.json")
    assert (manifest["git"], manifest["version"], manifest["time"]) == (None, "2.0", 315532800)


def test_other_tools_warn_in_a_build_and_fail_a_release(clone):
    locked = (clone / "doit-edge.lock").read_text()
    clone.write("doit-edge.lock", re.sub(r'(name = "numpy"\nversion = )".*"', r'\1"1.0"', locked))
    commit_all(clone.top)
    assert re.search(r"warning: the tools differ.*\n  numpy: \S+ here, and 1\.0 in the lock", clone.doit("image:t"))
    assert re.search(r"release:t: the tools differ.*\n  numpy", clone.fails("release"))
    clone.edge("lock", "--add")
    assert (clone / "doit-edge.lock").read_text().count('name = "numpy"') == 2
    assert "warning" not in clone.doit("image:t")
    clone.edge("lock")
    assert (clone / "doit-edge.lock").read_text() == locked
    clone.write("doit-edge.lock", f"<<<<<<< HEAD\n{locked}")
    assert "merge conflict" in clone.doit("image:t")


@pytest.mark.parametrize(
    ("lines", "file", "advice"),
    [
        ('STEPS += [Step("salt", "salting:salt", outputs=dict(header=FILE))]', "app/salt.h", "doit -a image:t"),
        ("def task_salt(): return dict(actions=[(salt, [FILE])], targets=[FILE])", "../lib/salt.h", "unseeded"),
    ],
    ids=["a step", "a plain task that writes beside the project"],
)
def test_a_random_step_is_named_although_every_cache_has_its_result(released, clone, tmp_path, lines, file, advice):
    shutil.copytree(released / "dist", clone / "dist")
    clone.write("salting.py", SALTING)
    clone.write("dodo.py", f"{DODO}\nfrom salting import salt\nFILE = {file!r}\n{lines}\n")
    output = clone.fails("release", "--allow-dirty", env={"DOIT_EDGE_REMOTE_CACHE": os.fspath(tmp_path / "remote")})
    assert re.search(rf"salt is the first step that differs, in \S*{file.removeprefix('../')}", output)
    assert (clone / file).read_text() in output
    assert advice in output
    assert clone.digests("dist") == released.digests("dist")


def test_an_outside_build_that_keeps_old_results_is_told_to_start_anew(clone):
    clone.write("keeping.py", "def keep(image, log):\n    image.exists() or image.write_text('new')\n")
    step = 'Step("image:t", "keeping:keep", outputs=dict(image="build/t/firmware.bin"), external=True)'
    clone.write("dodo.py", f"{DODO}\nimport keeping\nSTEPS[0] = {step}\n")
    clone.write("build/t/firmware.bin", "old")
    assert "fix: delete build/t and release again" in clone.fails("release", "--allow-dirty")

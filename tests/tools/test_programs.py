"""A tool's identity follows what a wrapper calls. The compilers here are mocks."""

import shutil

import pytest

from build_rules.engine.files import Digests
from build_rules.tools import process
from build_rules.tools.interpreter import TorchInterpreter
from build_rules.tools.programs import Program

COMPILER = Program("mock-gcc", packages=("mock",), parts=("-print-prog-name=cc1",))


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def top(tmp_path, monkeypatch):
    """Two installed compilers, whose drivers are the same file and whose cc1 differs."""
    for name in ("old", "new"):
        script(tmp_path / name / "cc1", f"# {name}")
        script(tmp_path / name / "driver", 'd=$(cd -P "${0%/*}" && pwd); [ $1 = --version ] && echo 1 || echo "$d/"cc1')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{tmp_path}/more:/usr/bin:/bin")
    monkeypatch.delenv("DOIT_EDGE_PYTHON", raising=False)
    return tmp_path


@pytest.mark.parametrize("tool", [COMPILER, Program("mock-gcc")], ids=["a board's", "a user's"])
@pytest.mark.parametrize(
    ("wrapper", "inner"),
    [
        ('exec TOP/x/inner "$@"', "x/inner"),
        ('REAL="TOP/my tools/inner"\n"$REAL" "$@"', "my tools/inner"),
        ('exec "$(dirname "$0")/../x/inner" "$@"', "x/inner"),
        ('inner "$@"', "more/inner"),
    ],
)
def test_an_edit_of_what_a_wrapper_calls_changes_its_identity(top, tool, wrapper, inner):
    script(top / "bin/mock-gcc", wrapper.replace("TOP", str(top)))
    memory, seen = Digests(), []
    for flag in ("", "", "-O0"):
        script(top / inner, f'exec {top}/old/driver "$@" {flag}')
        seen.append(tool.identity(memory))
    assert seen[0] == seen[1] != seen[2]
    assert seen[2] == tool.identity(Digests())


@pytest.mark.parametrize("choice", ["TOP/current", "$(cat TOP/settings)"])
def test_a_wrapper_that_chooses_another_compiler_has_another_identity(top, choice):
    script(top / "bin/mock-gcc", f'echo >>TOP/log\nexec {choice}/driver "$@"'.replace("TOP", str(top)))
    memory, seen = Digests(), []
    for name in ("old", "old", "new"):
        (top / "settings").write_text(str(top / name))
        (top / "current").unlink(missing_ok=True)
        (top / "current").symlink_to(name)
        seen.append(COMPILER.identity(memory))
    assert seen[0] == seen[1] != seen[2]
    assert seen[2] == COMPILER.identity(Digests())


def test_a_known_program_that_is_no_wrapper_is_not_started(top, monkeypatch):
    (top / "bin").mkdir()
    shutil.copy(shutil.which("true"), top / "bin/mock-qemu")
    tool, memory = Program("mock-qemu", packages=("mock",)), Digests()
    first = tool.identity(memory)
    monkeypatch.delattr(process, "start")
    assert tool.identity(memory) == first


def test_a_python_behind_a_shim_is_asked_again(top):
    shim = script(top / "bin/python", f"echo 3.11; cat {top}/settings")
    tool, memory = TorchInterpreter(str(shim), "m.toml"), Digests()
    for name, version in (("old", "2.1"), ("new", "2.2")):
        (top / name / f"torch-{version}.dist-info").mkdir()
        (top / "settings").write_text(str(top / name))
        assert tool.identity(memory).startswith(f"{version} 3.11 ")

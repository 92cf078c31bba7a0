"""`flash` and `monitor`, to a folder and over ssh."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.json_file import json_bytes
from build_rules.platforms.linux import site
from build_rules.platforms.linux.flash import flash, monitor
from build_rules.platforms.linux.manifest import read_manifest
from build_rules.platforms.linux.site import Site, find_site
from build_rules.project.linux import host_arch
from tests.platforms.linux import sshd
from tests.platforms.linux.test_apps import shared_library

NAME = "it's $HOME; 板子"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("sshd")


@pytest.fixture(scope="module")
def server(home):
    with sshd.serving(home) as running:
        yield running


@pytest.fixture
def mock_getconf(home):
    """Replaces the board's getconf with a shell script."""

    def write(script):
        (home / "bin/getconf").write_text(f"#!/bin/sh\n{script}\n")
        (home / "bin/getconf").chmod(0o755)

    (home / "bin").mkdir()
    yield write
    shutil.rmtree(home / "bin")


@pytest.fixture
def remote(server, monkeypatch):
    """What precedes a folder in a port that leads over ssh."""
    login, port, client = server
    monkeypatch.setenv("DOIT_EDGE_SSH", client)
    return f"ssh://{login}:{port}"


@pytest.fixture(params=["folder", "ssh"])
def board(request, tmp_path):
    """A folder, and a function that flashes a bundle to it and returns what was said."""
    folder = tmp_path / NAME
    port = (request.getfixturevalue("remote") if request.param == "ssh" else "") + str(folder)
    return folder, lambda bundle: flashed(bundle, port)


def flashed(bundle, port):
    said = []
    flash(bundle=bundle, virtual=Path("unused"), port=port, say=said.append)
    return "\n".join(said)


def variant(bundle, folder, digit, changes=(), **keys):
    """A copy with another id, and with other contents in some files."""
    copy, manifest = shutil.copytree(bundle, folder / digit), read_manifest(bundle)
    files = {file.path: file for file in manifest.files}
    for path, content in dict(changes).items():
        (copy / path).write_bytes(content)
        files[path] = replace(files[path], size=len(content), sha256=hashlib.sha256(content).hexdigest())
    changed = replace(manifest, build_id=digit * 16, files=tuple(files.values()), **keys)
    (copy / "bundle.json").write_bytes(json_bytes(changed))
    return copy


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_only_what_is_new_is_sent_and_two_builds_are_kept(pc, board, tmp_path):
    folder, put = board
    (folder / "builds/mine").mkdir(parents=True)
    assert 'self-test passed; classified the sample as class 7 "seven"' in put(pc.bundle)
    assert contents(folder / "current") == contents(pc.bundle)
    for digit in "ab":
        said = put(variant(pc.bundle, tmp_path, digit, {"data/digits/labels.txt": f"{digit}\n".encode() * 10}))
        assert "2 of 7 files" in said
        assert f'class 7 "{digit}"' in said
    assert [os.readlink(folder / name) for name in ("previous", "current")] == [f"builds/{each * 16}" for each in "ab"]
    assert sorted(os.listdir(folder / "builds")) == ["a" * 16, "b" * 16, "mine"]
    assert "already" in put(tmp_path / "b")

    (folder / "current/data/digits/labels.txt").write_text("damaged")
    assert "1 of 7 files" in put(tmp_path / "b")
    assert contents(folder / "current") == contents(tmp_path / "b")


@pytest.mark.slow
def test_the_current_bundle_outlives_a_broken_copy_and_a_failed_self_test(pc, board, tmp_path, monkeypatch):
    folder, put = board
    put(pc.bundle)
    wrong = variant(pc.bundle, tmp_path, "a", {"data/digits/output_0.bin": bytes(10)})
    whole = site._write_tar
    with monkeypatch.context() as patch:
        patch.setattr(site, "_write_tar", lambda bundle, members, stream: whole(bundle, members[1:], stream))
        with pytest.raises(EdgeError, match=r"(?s)nothing was replaced.*the copy is incomplete"):
            put(wrong)
    assert len(os.listdir(folder / "builds")) == 1
    with pytest.raises(EdgeError, match=r"left as it was\n  digits: self-test FAILED: element 0 of output 0 is -128"):
        put(wrong)
    assert contents(folder / "current") == contents(pc.bundle)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["{folder}/builds/{id}", "builds/{id}/", "previous"])
def test_a_build_that_the_user_went_back_to_is_kept(pc, tmp_path, spelling):
    folder, good = tmp_path / "board", read_manifest(pc.bundle).build_id
    for bundle in (pc.bundle, variant(pc.bundle, tmp_path, "a")):
        flashed(bundle, str(folder))
    (folder / "current").unlink()
    (folder / "current").symlink_to(spelling.format(folder=folder, id=good))
    flashed(variant(pc.bundle, tmp_path, "b"), str(folder))
    assert contents(folder / "previous") == contents(pc.bundle)


@pytest.mark.slow
def test_a_users_own_folder_called_current_is_left_alone(pc, tmp_path):
    (tmp_path / "current").mkdir()
    with pytest.raises(EdgeError, match="current is in the way"):
        flashed(pc.bundle, str(tmp_path))


@pytest.mark.slow
def test_a_bundle_that_was_edited_is_not_sent(pc, tmp_path):
    edited = variant(pc.bundle, tmp_path, "a")
    (edited / "bin/edge").write_text("")
    with pytest.raises(EdgeError, match=r"bin/edge: this is not the file that bundle\.json lists"):
        flashed(edited, str(tmp_path / "board"))


@pytest.mark.slow
def test_a_folder_for_another_machine_is_tested_under_qemu_or_not_at_all(arm, tmp_path):
    assert "self-test under qemu-aarch64" in flashed(arm.bundle, str(tmp_path / "card"))
    assert "self-test was not run" in flashed(variant(arm.bundle, tmp_path, "a", emulator=None), str(tmp_path / "card"))
    assert os.readlink(tmp_path / "card/current") == f"builds/{'a' * 16}"


@pytest.mark.slow
def test_the_tasks_run_over_ssh(pc, server):
    login, port, client = server
    ssh = {"DOIT_EDGE_SSH": f"{client} -p {port}"}
    output = pc.doit("flash:t", "verify:t", "monitor:t", "--port", f"{login}:~/edge", env=ssh)
    assert output.count("self-test passed") == 2
    assert f"ms on {login}" in output
    assert pc.json("build/t/verify.json")["ran_on"] == "board"


@pytest.mark.slow
def test_a_wrong_machine_a_wrong_key_and_a_blank_board_are_explained(arm, remote, tmp_path, monkeypatch):
    with pytest.raises(EdgeError, match="this machine is x86_64, and the bundle is for aarch64"):
        flashed(arm.bundle, f"{remote}{tmp_path}")
    with pytest.raises(EdgeError, match="run the target's flash task first"):
        monitor(own_app=False, virtual=tmp_path, port=f"{remote}{tmp_path}", say=print)
    monkeypatch.setenv("DOIT_EDGE_SSH", os.environ["DOIT_EDGE_SSH"].replace("/user ", "/host "))
    with pytest.raises(EdgeError, match=r"(?s)Permission denied.*ssh-copy-id -p \d+ "):
        flashed(arm.bundle, f"{remote}{tmp_path}")


@pytest.mark.slow
def test_a_board_with_an_older_glibc_gets_nothing_until_the_fix_is_followed(pc, remote, mock_getconf, tmp_path):
    mock_getconf("echo glibc 2.17")
    with pytest.raises(EdgeError, match=r"has glibc 2\.17, too old.*\n  bin/edge needs GLIBC_2\.\d+\n") as caught:
        flashed(pc.bundle, f"{remote}{tmp_path}/board")
    assert not (tmp_path / "board").exists()
    assert "`backend`" not in caught.value.fix

    project = pc.twin(tmp_path / "project")
    project.set_target("\n".join(re.findall(r"`(\w+ = .*?)`", caught.value.fix)))
    project.doit("image:t")
    assert "self-test passed" in flashed(project.bundle, f"{remote}{tmp_path}/board")


@pytest.mark.slow
@pytest.mark.parametrize(("soname", "version"), [("libc.so.6", "GLIBC_2.99"), ("libstdc++.so.6", "GLIBCXX_3.4.99")])
def test_a_library_that_the_boards_loader_refuses_is_not_copied(pc, remote, mock_getconf, tmp_path, soname, version):
    """The board is this machine, without getconf. Its loader, confstr and readelf are the oracles."""
    mock_getconf("exit 127")
    (tmp_path / "versions").write_text(f"{version} {{ global: f; }};")
    newer, library = tmp_path / "newer" / soname, tmp_path / "libmine.so"
    shared_library(newer, "void f(void) {}", "-nostdlib", f"-Wl,-soname={soname},--version-script={tmp_path}/versions")
    shared_library(library, "void f(void); void g(void) { f(); }", "-nostdlib", newer)
    with pytest.raises(OSError, match=f"{version}' not found"):
        ctypes.CDLL(library)
    (replaced,) = read_manifest(pc.bundle).libraries[0].files
    with pytest.raises(EdgeError) as caught:
        flashed(variant(pc.bundle, tmp_path, "a", {replaced: library.read_bytes()}), f"{remote}{tmp_path}/board")

    glibc = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    shown = subprocess.check_output(["readelf", "-V", f"/usr/lib/{host_arch()}-linux-gnu/libstdc++.so.6"], text=True)
    newest = max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", shown)))
    assert f'`glibc = "{glibc}"` and `glibcxx = "3.4.{newest}"`' in caught.value.fix
    assert f"replace {replaced} by choosing another `backend`" in caught.value.fix
    assert caught.value.details == (f"{replaced} needs {version}", "nothing was copied")
    assert not (tmp_path / "board").exists()


@pytest.mark.parametrize(
    ("port", "meant"),
    [
        ("pi@board.local:/opt/a b/", Site("/opt/a b", "pi@board.local")),
        ("board:~/edge", Site("./edge", "board")),
        ("pi@[::1]:-x", Site("./-x", "pi@::1")),
        ("ssh://pi@board:2222/opt/x", Site("/opt/x", "pi@board", "2222")),
        ("/mnt/a:b", Site("/mnt/a:b")),
    ],
)
def test_a_port_is_read(port, meant):
    assert find_site(port, Path()) == meant


@pytest.mark.parametrize("port", [None, "/dev/ttyUSB0", "COM3", "pi@board", "pi@board:", "127.0.0.1", "rfc2217://a:1"])
def test_what_names_no_folder_is_refused(port, monkeypatch):
    monkeypatch.delenv("DOIT_EDGE_PORT", raising=False)
    with pytest.raises(EdgeError, match="give --port user@host:folder"):
        find_site(port, Path())

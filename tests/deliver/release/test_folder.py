"""The checks on a release's folder, with sha256sum and tar as the oracles."""

import hashlib
import os
import random
import subprocess
import sys

import pytest

from build_rules.base.errors import EdgeError
from build_rules.deliver.release import folder as folders
from build_rules.deliver.release.manifest import Artifact, Manifest, Settings
from tests.projects import REPOSITORY

FILES = {"firmware.bin": b"\0\1\2", "bundle/bin/模型 app": b"#!"}


def write(folder, files=FILES, target="t"):
    artifacts = []
    for path, data in sorted(files.items()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
        artifacts.append(Artifact(path, hashlib.sha256(data).hexdigest(), len(data), "bin/" in path))
    facts = {"target": target, "board": "b", "version": "1", "time": 86400, "git": None, "verified": False}
    lists = {"artifacts": tuple(artifacts), "tools": (), "sources": ()}
    folders.seal(folder, Manifest(**facts, **lists, verification=None, settings=Settings(own_app=False)))
    return folder


@pytest.fixture
def release(tmp_path):
    return write(tmp_path / "t")


def refusal(folder):
    with pytest.raises(EdgeError) as caught:
        folders.check(folder)
    return str(caught.value)


def list_again(folder):
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    names.remove("SHA256SUMS")
    (folder / "SHA256SUMS").write_bytes(subprocess.check_output(["sha256sum", *names], cwd=folder))


def test_one_changed_byte_in_any_file_fails(release):
    chance = random.Random(6)
    for file in sorted(path for path in release.rglob("*") if path.is_file()):
        data = file.read_bytes()
        for at in range(len(data)) if file.name == "SHA256SUMS" else [0, len(data) - 1, chance.randrange(len(data))]:
            file.write_bytes(data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :])
            assert file.name in refusal(release)
        file.write_bytes(data)
    assert folders.check(release).target == "t"


def test_the_unpacked_archive_is_a_release_too(release, tmp_path):
    (unpacked := tmp_path / "unpacked").mkdir()
    subprocess.run(["tar", "-xf", release / "t.tar"], cwd=unpacked, check=True)
    for folder in (release, unpacked / "t"):
        subprocess.run(["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=folder, check=True)
    assert folders.check(unpacked / "t") == folders.check(release)
    status = (unpacked / "t/bundle/bin/模型 app").stat()
    assert (status.st_mtime, status.st_mode & 0o100) == (86400, 0o100)
    assert f"name {unpacked / 't'}" in refusal(unpacked)


def test_a_missing_or_added_file_fails_but_a_signature_does_not(release):
    (release / "SHA256SUMS.asc").write_text("signed")
    folders.check(release)
    (release / "t.tar").rename(release / "other.tar")
    assert "other.tar is not in SHA256SUMS\n  t.tar is missing" in refusal(release)


def test_another_products_checksums_are_not_a_release(release):
    (release / "manifest.json").unlink()
    list_again(release)
    assert "is not a release: its SHA256SUMS lists no manifest.json" in refusal(release)


def test_new_checksums_do_not_hide_a_change(release, tmp_path):
    other = write(tmp_path / "other", FILES | {"firmware.bin": b"other"})
    (other / "t.tar").replace(release / "t.tar")
    list_again(release)
    assert "t.tar does not hold the files beside it" in refusal(release)
    (release / "firmware.bin").write_bytes(b"other")
    list_again(release)
    assert "firmware.bin has changed" in refusal(release)


def test_a_newer_manifest_and_changed_line_ends_are_named(release):
    manifest, sums = release / "manifest.json", release / "SHA256SUMS"
    manifest.write_text(manifest.read_text().replace('"schema": 1', '"schema": 2'))
    list_again(release)
    assert "upgrade doit-edge" in refusal(release)
    sums.write_bytes(sums.read_bytes().replace(b"\n", b"\r\n"))
    assert "line ends" in refusal(release)


def test_a_release_is_replaced_whole_or_not_at_all(release):
    def replace(finish):
        with folders.replacing(release) as new:
            finish(write(new, {"new.bin": b"new"}))

    before = folders.check(release)
    with pytest.raises(FileNotFoundError):
        replace(lambda new: (new / "absent").stat())
    (release / "notes.txt").write_text("mine")
    with pytest.raises(EdgeError, match=r"holds notes\.txt"):
        replace(print)
    (release / "notes.txt").unlink()
    assert folders.check(release) == before
    (release / "SHA256SUMS").write_text("damaged")
    replace(print)
    assert [each.path for each in folders.check(release).artifacts] == ["new.bin"]
    assert list(release.parent.iterdir()) == [release]


IN_ASCII = """
import sys
from pathlib import Path
from build_rules.deliver.release import flash, folder

assert sys.getfilesystemencoding() == "ascii"
release, copy = map(Path, sys.argv[1:])
manifest = folder.check(release)
folder.refuse_foreign_files(release)
flash._copy(release, manifest, copy)
folder.seal(copy, manifest)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names do not depend on the locale")
def test_names_that_are_not_ascii_are_read_and_written_alike_in_a_locale_that_is(tmp_path):
    release = write(tmp_path / "release", target="größe")
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", IN_ASCII, release, tmp_path / "copy"], cwd=REPOSITORY, env=env, check=True)
    subprocess.run(["diff", "--recursive", release, tmp_path / "copy"], check=True)

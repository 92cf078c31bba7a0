"""Fetching a source distribution, from a folder that stands in for the package index."""

import hashlib
import io
import tarfile

import pytest
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms.linux.runtime import Runtime


@pytest.fixture
def package(tmp_path, monkeypatch):
    file = tmp_path / "tiny-1.0.tar.gz"
    with tarfile.open(file, "w:gz") as archive:
        for name, text in {"setup.py": b"raise SystemExit(1)", "src/a.h": b"int a;", "other/b.h": b""}.items():
            member = tarfile.TarInfo(f"tiny-1.0/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("DOIT_EDGE_TOOLS", str(tmp_path / "tools"))
    sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
    return Runtime(name="tiny", version="1.0", licence="MIT", sha256=sha256, platform=None, size="", headers=("src",))


def test_the_wanted_folder_is_unpacked_and_the_build_script_is_not_run(package, tmp_path):
    assert package.prepare(tmp_path / "log", print) == [str(package.folder)]
    assert package.folder.is_relative_to(tmp_path)
    assert {file.name: file.read_text() for file in package.folder.rglob("*.*")} == {"a.h": "int a;"}


def test_a_download_with_another_hash_is_refused(package, tmp_path):
    pinned = replace(package, sha256="0" * 64)
    with pytest.raises(EdgeError, match=f"tiny==1.0 has SHA-256 {package.sha256}, not 0000"):
        pinned.prepare(tmp_path / "log", print)
    assert not pinned.folder.exists()

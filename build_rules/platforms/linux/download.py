"""Downloads a hash-pinned wheel or source distribution from the user's package index, and unpacks it."""

import hashlib
import http.client
import io
import shutil
import sys
import tarfile
import tempfile
import tomllib
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
from uv import find_uv_bin

from build_rules.base import progress
from build_rules.base.errors import ToolError
from build_rules.tools import process

_UV_SECONDS = 3600
_STALL_SECONDS = 120


@contextmanager
def workspace(folder: Path) -> Iterator[Path]:
    """Lock `folder` against other builds, and yield a temporary folder beside it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        for abandoned in folder.parent.glob(f"{folder.name}.part-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=f"{folder.name}.part-", dir=folder.parent) as temporary:
            yield Path(temporary)


def wheel(requirement: str, sha256: str, python: str, platform: str, folder: Path, log: Path) -> Path:
    """Unpack the wheel of `requirement` ("name==version") under `folder`, and return its root."""
    (folder / "pin.txt").write_text(f"{requirement} --hash=sha256:{sha256}\n")
    which = ["--python-version", python, "--python-platform", platform, "--only-binary", ":all:"]
    pinned = ["--require-hashes", "--requirements", "pin.txt"]
    _uv(["install", *which, *pinned, "--target", "wheel"], requirement, folder, log)
    return folder / "wheel"


def source(requirement: str, sha256: str, wanted: Sequence[str], folder: Path, log: Path) -> Path:
    """Unpack the `wanted` folders of a source distribution under `folder`, and return its root.

    uv cannot download one without running its build script, so uv only finds its URL.
    """
    (folder / "pin.txt").write_text(f"{requirement}\n")
    _uv(["compile", "--no-binary", ":all:", "pin.txt", "--output-file", "pylock.toml"], requirement, folder, log)
    sdist = tomllib.loads((folder / "pylock.toml").read_text(encoding="utf-8"))["packages"][0]["sdist"]
    url = sdist.get("url") or (folder / sdist["path"]).as_uri()
    fix = f"check the network; or download {url.rpartition('/')[2]} into a folder, and name that in UV_FIND_LINKS"
    try:
        with urllib.request.urlopen(url, timeout=_STALL_SECONDS) as response:
            data = _read(response)
    except (OSError, http.client.HTTPException) as error:
        raise ToolError(f"cannot fetch {requirement}", details=[str(error)], fix=fix) from None
    if (found := hashlib.sha256(data).hexdigest()) != sha256:
        raise ToolError(f"the download of {requirement} has SHA-256 {found}, not {sha256}", fix=fix)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            path = Path(member.name.partition("/")[2])
            if any(map(path.is_relative_to, wanted)) and (content := archive.extractfile(member)):
                (folder / "source" / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / "source" / path).write_bytes(content.read())
    return folder / "source"


def _read(response: http.client.HTTPResponse) -> bytes:
    data, length = bytearray(), response.headers.get("Content-Length", "")
    with progress.working("bytes", int(length) if length.isdecimal() else None) as count:
        while block := response.read(1 << 16):
            data += block
            count.done = len(data)
    if count.done < (count.total or 0):  # Only a read of the whole body checks this.
        raise http.client.IncompleteRead(bytes(data))
    return bytes(data)


def _uv(words: Sequence[str], requirement: str, folder: Path, log: Path) -> None:
    # With a temporary cache, uv keeps no second copy of a large wheel of which we want one file.
    uv: process.Arguments = [find_uv_bin(), "--directory", folder, "--cache-dir", folder / "cache", "pip"]
    code, output = process.run([*uv, *words, "--no-deps", "--python", sys.executable], timeout=_UV_SECONDS)
    with open(log, "a", encoding="utf-8") as stream:
        stream.write(output)
    if code != 0:
        fix = "check the network and the free space; UV_INDEX_URL names a mirror"
        raise ToolError(f"cannot fetch {requirement}", details=output.splitlines()[-4:], fix=fix)

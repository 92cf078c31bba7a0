"""Takes a runtime's files out of its wheel, which uv fetches from the user's package index."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import filelock
from uv import find_uv_bin

from build_rules.base.errors import ToolError
from build_rules.platforms.linux.runtime import Runtime
from build_rules.tools import process

_FETCH_SECONDS = 3600


def fetch(runtime: Runtime, log: Path, say: Callable[[str], None]) -> None:
    """Make `runtime.folder`, by rename."""
    folder = runtime.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{folder}.lock"):
        if folder.is_dir():
            return
        say(f"fetching {runtime.name} {runtime.version} for the board (about {runtime.size}, once) into {folder}")
        for abandoned in folder.parent.glob(f"{folder.name}.part-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=f"{folder.name}.part-", dir=folder.parent) as temporary:
            wheel, kept = _unpack(runtime, Path(temporary), log), Path(temporary, "kept")
            (kept / "lib").mkdir(parents=True)
            for name, member in runtime.libraries.items():
                os.replace(wheel / member, kept / "lib" / name)
            for headers in runtime.headers:
                shutil.copytree(wheel / headers, kept / "include", dirs_exist_ok=True)
            os.replace(kept, folder)


def _unpack(runtime: Runtime, folder: Path, log: Path) -> Path:
    pin = folder / "pin.txt"
    pin.write_text(f"{runtime.name}=={runtime.version} --hash=sha256:{runtime.sha256}\n")
    # A cache of its own, so that uv links the files, and keeps no second copy of a wheel that is mostly not wanted.
    uv: process.Arguments = [find_uv_bin(), "--directory", folder, "--cache-dir", folder / "cache", "pip", "install"]
    which = ["--python", sys.executable, "--python-version", runtime.python, "--python-platform", runtime.platform]
    what: process.Arguments = ["--require-hashes", "--no-deps", "--only-binary", ":all:", "--requirements", pin]
    code, output = process.run([*uv, *which, *what, "--target", folder / "wheel"], timeout=_FETCH_SECONDS)
    with open(log, "a", encoding="utf-8") as stream:
        stream.write(output)
    if code != 0:
        fix = "check the network and the free space; UV_INDEX_URL names a mirror"
        raise ToolError(f"cannot fetch {runtime.name} {runtime.version}", details=output.splitlines()[-4:], fix=fix)
    return folder / "wheel"

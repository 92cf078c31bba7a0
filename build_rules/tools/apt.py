"""Installs Debian packages. Only `doit-edge setup` and the repository's `./doit` script allow that."""

import os
import shutil
import threading
from collections.abc import Sequence

from build_rules.base import progress
from build_rules.base.errors import EdgeError
from build_rules.tools import process

_INSTALL = ["apt-get", "install", "-y", "--no-install-recommends"]
_one_at_a_time = threading.Lock()


def available() -> bool:
    return shutil.which("apt-get") is not None


def allowed() -> bool:
    """Whether a task may install a program at the moment that it needs it. `./doit` sets this."""
    return os.environ.get("DOIT_EDGE_INSTALL") == "1"


def command_line(packages: Sequence[str]) -> str:
    return " ".join(["sudo", *_INSTALL, *packages])


def install(packages: Sequence[str]) -> None:
    progress.announce(f"installing Debian packages: {' '.join(packages)}")
    by_hand = f"as root, run: apt-get update && {' '.join([*_INSTALL, *packages])}"
    as_root = ["env", "DEBIAN_FRONTEND=noninteractive"]
    if os.geteuid() != 0:
        if not shutil.which("sudo"):
            raise EdgeError("installing packages needs root, and there is no sudo", fix=by_hand)
        as_root.insert(0, "sudo")
    with _one_at_a_time:
        # One unreachable source fails the update, but the install may still succeed. So only the install is checked.
        process.run([*as_root, "apt-get", "update"])
        # The bar starts only now, or it would overwrite sudo's question for the password.
        with progress.working("installing Debian packages"):
            command = [*as_root, *_INSTALL, "-o", "DPkg::Lock::Timeout=300", *packages]
            code, output = process.run(command, timeout=3600)
    if code != 0:
        raise EdgeError("apt-get could not install the packages", details=output.splitlines()[-8:], fix=by_hand)

"""Cambricon's own environment, which the user installs and tells us how to enter."""

import hashlib
import json
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.tools.identity import Memory

VARIABLE = "DOIT_EDGE_CAMBRICON"
_EXAMPLE = "docker run --rm -v {folder}:/job -w /job IMAGE"
# How the names of the remote cache's credentials start. What the vendor's side prints goes into a log.
_WITHHELD = ("DOIT_EDGE_REMOTE_CACHE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class VendorEnvironment(Struct, frozen=True):
    """The command in DOIT_EDGE_CAMBRICON. It runs whatever words follow it."""

    name: str = "cambricon"

    def identity(self, memory: Memory) -> str:
        """The command's words. One that names a file, such as a script that enters a container, counts by content."""
        words = [memory.digest(Path(word)) if os.path.isfile(word) else word for word in self._words()]
        return hashlib.sha256(json.dumps(words).encode()).hexdigest()

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """The user's environment as JSON, since docker and its like need that; and then the command's words."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        return [json.dumps(environment), *self._words()]

    def _words(self) -> list[str]:
        try:
            words = shlex.split(os.environ.get(VARIABLE, ""))
        except ValueError as error:
            raise EdgeError(f"cannot split the command into words: {error}", where=VARIABLE) from None
        if not words:
            raise EdgeError(
                f"compiling an offline model takes Cambricon's own tools, and {VARIABLE} is not set",
                details=[
                    "they are Cambricon PyTorch (torch_mlu) or Cambricon Caffe, for CNToolkit 1.x, from the vendor"
                ],
                fix=f'set {VARIABLE} to a command that enters them, such as "{_EXAMPLE}"; or give a ready .cambricon',
            )
        if not (program := shutil.which(os.path.expanduser(words[0]))):
            raise EdgeError(f"{words[0]} is not a program", where=VARIABLE, fix=f'give a command such as "{_EXAMPLE}"')
        # The command starts in another folder.
        return [os.path.abspath(word) if os.path.isfile(word) else word for word in (program, *words[1:])]

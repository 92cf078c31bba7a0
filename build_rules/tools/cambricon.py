"""Cambricon's own tools. The user installs them, and gives a command that runs a program among them."""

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
# The prefixes of variables that hold credentials. They are withheld, because the vendor's tools' output is logged.
_WITHHELD = ("DOIT_EDGE_REMOTE_CACHE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class VendorEnvironment(Struct, frozen=True):
    """The command in DOIT_EDGE_CAMBRICON. It runs the command line that is appended to it."""

    name: str = "cambricon"

    def identity(self, memory: Memory) -> str:
        """Hash the command's words. A word that names a file, such as a script, is replaced by that file's digest."""
        words = [memory.digest(Path(word)) if os.path.isfile(word) else word for word in self._words()]
        return hashlib.sha256(json.dumps(words).encode()).hexdigest()

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Return the user's environment as JSON, which programs such as docker need, and then the command's words."""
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
        # Make paths absolute, because the command runs in another folder.
        return [os.path.abspath(word) if os.path.isfile(word) else word for word in (program, *words[1:])]

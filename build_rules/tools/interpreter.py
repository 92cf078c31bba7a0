"""The user's own Python, which has PyTorch and whatever their model imports."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from build_rules.base.errors import EdgeError
from build_rules.tools import process, wrappers
from build_rules.tools.environments import LOCKS, Environment
from build_rules.tools.identity import Memory
from build_rules.tools.programs import distributions

_ASK = "import sys; print('%d.%d' % sys.version_info[:2], *sys.path[1:], sep='\\n')"
_EXPORTER_NEEDS = ("numpy", "onnx", "onnxscript")
_EXPORTER_LOCK = LOCKS / "torch-export.txt"


class TorchInterpreter(Struct, frozen=True):
    """DOIT_EDGE_PYTHON, else `chosen`, else the Python that runs doit. Nothing is ever installed into it."""

    chosen: str
    origin: str  # The file and line that set `chosen`, or that could set it.
    name: str = "torch"

    def identity(self, memory: Memory) -> str:
        """Identify Python's version and every installed package, since the model may import any of them."""
        python = self._path()
        question = f"{python} {memory.digest(Path(python))} {_stamp(python)}"
        # A script, such as pyenv's shim, may start another Python next time.
        version, *search = self._ask() if wrappers.is_script(python) else memory.answer(question, self._ask)
        packages = self._packages(search)
        listing = " ".join([memory.digest(_EXPORTER_LOCK), *map("==".join, sorted(packages.items()))])
        return f"{packages['torch']} {version} {hashlib.sha256(listing.encode()).hexdigest()}"

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Return the interpreter. If it lacks the exporter's packages, also return a folder that has them."""
        python = self._path()
        version, *search = self._ask()
        packages = self._packages(search)
        if all(name in packages for name in _EXPORTER_NEEDS):
            return [python]
        (ours,) = Environment("torch-export", _EXPORTER_LOCK, "250 MB", version, python).prepare(log, say)
        return [python, *map(str, Path(ours).parents[1].glob("[lL]ib/**/site-packages"))][:2]

    def search_path(self) -> list[str]:
        """Return the folders that this Python imports packages from."""
        return self._ask()[1:]

    def _where(self) -> str:
        return "DOIT_EDGE_PYTHON" if os.environ.get("DOIT_EDGE_PYTHON") else self.origin

    def _path(self) -> str:
        wanted = os.environ.get("DOIT_EDGE_PYTHON") or self.chosen or sys.executable
        if not (found := shutil.which(wanted)):
            raise EdgeError(f"{wanted} is not a program", where=self._where(), fix="name the Python that has torch")
        return os.path.abspath(found)  # Do not resolve links: a virtual environment's Python is one.

    def _ask(self) -> list[str]:
        code, output = process.run([self._path(), "-E", "-c", _ASK], timeout=60)
        lines = output.splitlines()
        if code != 0 or not lines or not lines[0].startswith("3.") or int(lines[0][2:]) < 10:
            raise EdgeError(f"{self._path()} is not Python 3.10 or later", where=self._where(), details=lines[:1])
        return lines

    def _packages(self, search: list[str]) -> dict[str, str]:
        packages = distributions(search)
        if "torch" not in packages:
            fix = "set `python` in the model's TOML file, or DOIT_EDGE_PYTHON, to the Python that you train with"
            raise EdgeError(f"{self._path()} has no torch", where=self._where(), fix=fix)
        return packages


def _stamp(python: str) -> list[int]:
    """Return times that change when the import path might: those of pyvenv.cfg and of site-packages."""
    prefix = Path(python).parents[1]
    paths = [prefix / "pyvenv.cfg", *prefix.glob("lib/python3*/site-packages"), prefix / "Lib" / "site-packages"]
    return [path.stat().st_mtime_ns for path in paths if path.exists()]

"""Python environments for large or conflicting frameworks. uv makes each on first use, and projects share it."""

import hashlib
import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from build_rules.base import progress
from build_rules.base.errors import EdgeError, ToolError
from build_rules.tools import process
from build_rules.tools.identity import Memory

LOCKS = Path(__file__).with_name("locks")
_INSTALL_SECONDS = 3600


def tools_folder() -> Path:
    if chosen := os.environ.get("DOIT_EDGE_TOOLS"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("doit-edge", appauthor=False) / "tools"


class Environment(Struct, frozen=True):
    name: str
    lock: Path  # A hash-locked requirements file.
    size: str  # Such as "600 MB", for the message that announces the install.
    python: str = f"{sys.version_info.major}.{sys.version_info.minor}"
    interpreter: str = ""  # The path of a Python of that version. If empty, one is searched for.

    def identity(self, memory: Memory) -> str:
        return f"{memory.digest(self.lock)} {self.python} {sysconfig.get_platform()}"

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        """Install the environment unless it is there, and return the path of its Python."""
        if python := self.installed():
            return [str(python)]
        import filelock

        self._home.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._home / "lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"waiting for another build to install the {self.name} environment")
            lock.acquire()
        try:
            with progress.working(f"installing the {self.name} environment"):
                return [str(self.installed() or self._install(log, say))]
        finally:
            lock.release()

    def installed(self) -> Path | None:
        """Return the environment's Python, or None if its installation is unfinished or has lost that file."""
        try:
            python = _python_of(self._home / (self._home / "ready").read_text())
        except OSError:
            return None
        return python if python.exists() else None

    @property
    def _home(self) -> Path:
        digest = hashlib.sha256(self.lock.read_bytes() + sysconfig.get_platform().encode()).hexdigest()
        return tools_folder() / f"{self.name}-python{self.python}-{digest[:12]}"

    def _install(self, log: Path, say: Callable[[str], None]) -> Path:
        from uv import find_uv_bin

        say(f"installing the {self.name} environment (about {self.size}, once) in {self._home}")
        for abandoned in self._home.glob("venv-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A new name each time: the installer of a build that was killed may still be writing to its own.
        folder = self._home / f"venv-{os.urandom(4).hex()}"
        make = ["venv", "--no-project", "--python", self.interpreter or find_python(self.python), str(folder)]
        install = ["pip", "install", "--python", str(folder), "--require-hashes", "--no-deps", "--compile-bytecode"]
        install += ["--requirements", str(self.lock)]
        stages = [
            (make, f"install Python {self.python}, or let uv download it"),
            (install, "check the network and the free space; UV_INDEX_URL names a mirror"),
        ]
        for arguments, fix in stages:
            # Run in the environment's own folder, so that no project's uv settings apply.
            code, output = process.run([find_uv_bin(), "--directory", self._home, *arguments], timeout=_INSTALL_SECONDS)
            with open(log, "a", encoding="utf-8") as stream:
                stream.write(output)
            if code != 0:
                shutil.rmtree(folder, ignore_errors=True)
                what = f"cannot install the {self.name} environment"
                raise ToolError(what, details=output.splitlines()[-4:], fix=fix, skippable=True)
        (self._home / "ready.new").write_text(folder.name)
        os.replace(self._home / "ready.new", self._home / "ready")
        return _python_of(folder)


def _python_of(venv: Path) -> Path:
    return venv / "Scripts" / "python.exe" if sys.platform == "win32" else venv / "bin" / "python"


def find_python(version: str) -> str:
    """Return the path of an installed Python of this version. Failing that, return the version, for uv to download."""
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    name, home = f"python{version}", Path.home()
    candidates = [Path(found)] if (found := shutil.which(name)) else []
    candidates += sorted(Path(os.environ.get("PYENV_ROOT", home / ".pyenv")).glob(f"versions/*/bin/{name}"))
    for conda in (home / ".conda", *home.glob("*conda3"), *home.glob("*forge*"), home / "micromamba"):
        candidates += [*conda.glob(f"bin/{name}"), *sorted(conda.glob(f"envs/*/bin/{name}"))]
    for candidate in candidates:
        # pyenv puts a stub on PATH for each version, which fails unless that version is selected.
        try:
            code, output = process.run([candidate, "-c", "import sys; print(sys.executable)"], timeout=30)
        except EdgeError:
            continue
        if code == 0:
            return output.strip().splitlines()[-1]
    return version


TENSORFLOW = Environment("tensorflow", LOCKS / "tensorflow.txt", "1.5 GB")
ONNX2TF = Environment("onnx2tf", LOCKS / "onnx2tf.txt", "600 MB", python="3.12")
MXNET = Environment("mxnet", LOCKS / "mxnet.txt", "350 MB", python="3.11")
NNCASE = Environment("nncase", LOCKS / "nncase.txt", "100 MB", python="3.10")

"""Two projects that the tests share: one for an aarch64 board, and one whose board is this machine."""

import shutil

import pytest

from build_rules.project.linux import host_arch
from tests.projects import REPOSITORY, Project

PC = f"""
    description = "This machine"
    backends = ["tvm"]
    emulator = "host"

    [linux]
    arch = "{host_arch()}"
    cpu = "{"x86-64" if host_arch() == "x86_64" else "cortex-a53"}"
    cores = 3
    glibc = "2.31"
    glibcxx = "3.4.28"
"""


class Bench(Project):
    """A project with the digits model, and one target, `t`."""

    def __init__(self, folder, board, cache=None):
        super().__init__(folder, cache)
        self.board = board
        shutil.copytree(REPOSITORY / "models", self / "models", ignore=shutil.ignore_patterns("digits_torch*"))
        self.write("firmware/boards/pc/board.toml", PC)
        self.set_target()
        self.bundle = self / "build/t/bundle"

    def set_target(self, more="", models='["digits"]'):
        self.write("targets/t.toml", f'board = "{self.board}"\nmodels = {models}\n{more}\n')

    def twin(self, folder):
        """Another such project, which shares this one's store."""
        return Bench(folder, self.board, self.cache)


def _built(tmp_path_factory, board):
    project = Bench(tmp_path_factory.mktemp(board) / "project", board)
    project.doit("image:t")
    return project


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    return _built(tmp_path_factory, "rk3399")


@pytest.fixture(scope="session")
def pc(tmp_path_factory):
    return _built(tmp_path_factory, "pc")

from pathlib import Path

import pytest

from tests.backends.nncase.emit import handmade
from tests.k210 import K210Project


def write_project(folder, **options):
    """The built-in app as the target "k", and probe.cc as "app"."""
    made = K210Project(folder, **options).target(["m"], 'preset = "dan"')
    made.target(["m"], 'app = "../app"\ncpu_mhz = 195\nbaud = 921600\n[memory]\nheap = "32K"', name="app")
    made.write("models/m.kmodel", handmade.kmodel())
    made.write("app/main.cc", Path(__file__).with_name("probe.cc").read_bytes())
    return made


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    made = write_project(tmp_path_factory.mktemp("k210") / "project")
    assert "warning" not in made.doit()
    return made

"""Which of an application's files count as its sources."""

import pytest

from build_rules.engine.step import input_paths
from build_rules.project.load import load_project
from build_rules.rules.sdk import sdk_steps
from tests.projects import Project

LEFT_BY_TOOLS = ["build/a.o", "out/CMakeCache.txt", "managed_components/a/a.c", "env/pyvenv.cfg", ".idea/a", ".doit.db"]


@pytest.mark.parametrize(
    ("project", "app", "also"),
    [
        ("ml", "../../app", []),
        ("app", "..", ["dodo.py", "models", "targets"]),
        ("app/ml", "../..", ["dodo.py", "models", "targets"]),
    ],
)
def test_what_tools_leave_is_no_source_wherever_the_project_lies(tmp_path, monkeypatch, project, app, also):
    project = Project(tmp_path / project)
    project.write("models/m.tflite", "")
    project.write("build/t/firmware.elf", "")
    project.add_target("t", ["m"], f'sdk = "esp-idf"\napp = "{app}"')
    for name in ("CMakeLists.txt", "main/main.c", *LEFT_BY_TOOLS):
        project.write(tmp_path / "app" / name, "")
    monkeypatch.chdir(project.folder)
    firmware, _ = sdk_steps(load_project([]).targets[0])
    assert {project / path for path in input_paths(firmware)} == {
        *(tmp_path / "app" / name for name in ("CMakeLists.txt", "main")),
        *(project / name for name in ("build/t/export", *also)),
    }

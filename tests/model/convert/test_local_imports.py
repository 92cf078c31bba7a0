"""The modules that count as inputs of a PyTorch source. The oracle is Python's own importer."""

import subprocess
import sys
from pathlib import Path

import pytest

from build_rules.model.convert.local_imports import local_imports, module_name, search_folders
from tests.projects import Project

FILES = {
    "models/net.py": "import json, sibling\nfrom parts import conv\ndef build():\n    import lib.shared\nbuild()",
    "models/sibling.py": "import net",
    "models/parts/__init__.py": "from . import base",
    "models/parts/base.py": "",
    "models/parts/conv.py": "from .deep.act import relu",
    "models/parts/deep/act.py": "from ..base import *\nrelu = 1",
    "models/parts/unused.py": "",
    "lib/shared.py": "",
    "pkg/__init__.py": "",
    "pkg/util.py": "",
    "pkg/nets/__init__.py": "",
    "pkg/nets/small.py": "from .. import util\nimport pkg.nets.other",
    "pkg/nets/other.py": "",
}
LOADED = """
import importlib, os, sys
sys.path[:0] = map(os.path.abspath, sys.argv[2:])
importlib.import_module(sys.argv[1])
print(*[file for module in sys.modules.values() if os.getcwd() in (file := getattr(module, "__file__", "") or "")])
"""


@pytest.mark.parametrize("source", [Path("models/net.py"), Path("pkg/nets/small.py")], ids=str)
def test_the_scanner_finds_just_what_python_loads(tmp_path, monkeypatch, source):
    project = Project(tmp_path / "project")
    for name, text in FILES.items():
        project.write(name, text)
    monkeypatch.chdir(project.folder)
    loaded = subprocess.check_output([sys.executable, "-c", LOADED, module_name(source), *search_folders(source)])
    found = {source.resolve(), *((source.parent / name).resolve() for name in local_imports(source))}
    assert found == set(map(Path, loaded.decode().split()))
    assert len(found) >= 5

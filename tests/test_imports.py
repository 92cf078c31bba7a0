"""Imports point one way: down the table of docs/architecture.md."""

import ast
import re
import subprocess
import sys

from tests.projects import REPOSITORY

PACKAGE = REPOSITORY / "build_rules"
ORDER = re.findall(r"^\| `(\w+)` \|", (REPOSITORY / "docs/architecture.md").read_text(encoding="utf-8"), re.MULTILINE)
ENTRIES = ("__init__", "__main__")


def imports():
    """Each file, with each module that it imports anywhere in it."""
    for file in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                yield from ((file.relative_to(PACKAGE), f"{node.module}.{each.name}") for each in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file.relative_to(PACKAGE), each.name) for each in node.names)


def height(name):
    """The small modules that the table leaves out are the lowest, and the entry points the highest."""
    return len(ORDER) + 1 if name in ENTRIES else len(ORDER) - ORDER.index(name) if name in ORDER else 0


def test_the_table_has_every_package():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ORDER) - {"plugin"}


def test_no_package_imports_one_above_it():
    ours = [(file, module) for file, module in imports() if module.startswith("build_rules.")]
    upward = [
        f"{file}: {module}"
        for file, module in ours
        if height(module.split(".")[1]) > height(file.parts[0].removesuffix(".py"))
    ]
    assert ours
    assert upward == []


def test_only_tools_starts_processes():
    assert {file.parts[0] for file, module in imports() if module.split(".")[0] == "subprocess"} == {"tools"}


def test_the_graph_is_made_with_nothing_heavier_than_msgspec():
    code = (
        "import sys, doit.doit_cmd; before = set(sys.modules)\n"
        "import build_rules.engine.doit_command, build_rules.deliver.release.lock, build_rules.rules.all\n"
        "list(build_rules.rules.all.project_nodes([]))\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY, text=True).split()
    assert {name for name in loaded if not name.startswith("_")} <= {
        "build_rules",
        "doit",
        "msgspec",
        "typing_extensions",
        "webencodings",  # Three small modules, which load in a fraction of msgspec's time.
    }

"""Imports point one way. import-linter checks the contracts in pyproject.toml."""

import ast
import re
import subprocess
import sys
import tomllib

from tests.projects import REPOSITORY

PACKAGE = REPOSITORY / "build_rules"


def imports(word):
    """Each file that holds this word, with each module that it imports anywhere in it."""
    for file in sorted(PACKAGE.rglob("*.py")):
        text = file.read_text(encoding="utf-8")
        assert not re.search(r"\bfrom \.[.\w]* import ", text), f"{file} has a relative import"
        for node in ast.walk(ast.parse(text)) if word in text else ():
            if isinstance(node, ast.ImportFrom):
                yield from ((file.relative_to(PACKAGE), f"{node.module}.{each.name}") for each in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file.relative_to(PACKAGE), each.name) for each in node.names)


def test_the_contracts_hold():
    command = [sys.executable, "-c", "from importlinter.cli import lint_imports_command as lint; lint()", "--no-cache"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_lists_the_packages_in_the_order_that_is_checked():
    manual = (REPOSITORY / "CONTRIBUTING.md").read_text(encoding="utf-8")
    table = manual.partition("## Packages")[2].partition("\n## ")[0]
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["importlinter"]
    assert re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE) == contracts["contracts"][0]["layers"]


def test_only_tools_starts_processes():
    starters = [file for file, module in imports("subprocess") if module.split(".")[0] == "subprocess"]
    assert {file.parts[0] for file in starters} == {"tools"}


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

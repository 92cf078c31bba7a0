"""The manual says what the code does."""

import ast
import re
import shlex
import shutil

import pytest

from build_rules.cli.main import command_line
from build_rules.engine.graph import Graph
from build_rules.engine.step import Command
from build_rules.project import schema
from build_rules.project.load import load_project
from build_rules.rules.all import project_nodes
from docs import make_operators, make_reference
from tests.projects import REPOSITORY, Project

MANUAL = ["README.md", *sorted(path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("docs/**/*.md"))]
FOR_CONTRIBUTORS = [
    "CONTRIBUTING.md",
    "benchmarks/README.md",
    "firmware/apps/PROTOCOL.md",
    "tests/compiler/random_graphs/README.md",
]
PAGES = {page: (REPOSITORY / page).read_text(encoding="utf-8") for page in MANUAL + FOR_CONTRIBUTORS}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def block(page, containing):
    (text,) = [text for _, text in BLOCK.findall(PAGES[page]) if containing in text]
    return text


def commands(program):
    """The words after `program` in each line of a block that starts with it."""
    for page, text in PAGES.items():
        lines = [line for _, code in BLOCK.findall(text) for line in code.split("\n")]
        for line in lines:
            if found := re.match(
                rf"(?:\$ |\w+=\S+ )*(?:\./)?{program}( [^&|>]*)?$", re.split("&&| >>? ", line)[0].strip()
            ):
                yield page, shlex.split(found[1] or "", comments=True)


@pytest.fixture(scope="module")
def source_texts():
    trees = (ast.parse(path.read_bytes()) for path in REPOSITORY.glob("build_rules/**/*.py"))
    return "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))


@pytest.mark.parametrize("maker", [make_operators, make_reference])
def test_the_generated_pages_are_current(maker):
    assert maker.PAGE.read_text(encoding="utf-8") == maker.render(), "run `./doit docs`"


def test_the_reference_has_every_key():
    tables = [each for each in vars(schema).values() if isinstance(each, type) and issubclass(each, schema.Table)]
    keys = {key for table in tables for key in table.__struct_fields__}
    assert keys == set(re.findall(r"^(?:\| `|`\[)(\w+)", PAGES["docs/reference.md"], re.MULTILINE))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\(([^):]+)\)", BLOCK.sub("", PAGES[page])):
        file, _, anchor = link.partition("#")
        path = (REPOSITORY / page).parent / file if file else REPOSITORY / page
        assert path.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], link


def test_the_readme_lists_every_page():
    assert [page for page in MANUAL if page != "README.md" and f"({page})" not in PAGES["README.md"]] == []


def test_the_manual_stays_short():
    assert sum(len(PAGES[page].split()) for page in MANUAL) < 33_000, "cut what a user does not need"


def test_the_summary_of_the_benchmarks_has_the_figures_of_the_full_tables():
    rows = re.findall(r"^\| `([\w-]+)` \| ([\w-]+) \| (.*) \|$", PAGES["docs/benchmarks.md"], re.MULTILINE)
    assert rows
    for board, peer, summary in rows:
        (table,) = re.findall(rf"^\| {board} \| Instructions .*?\n\n", PAGES["benchmarks/README.md"], re.M | re.S)
        header, _, *lines = (line.replace(" M ", " ").strip("| ").split(" | ") for line in table.strip().split("\n"))
        full = [f"{line[1]}, {line[header.index(peer)]}" for line in lines if "every filter" not in line[0]]
        assert summary.split(" | ") == full, board


def test_the_manual_and_the_code_have_the_same_variables(source_texts):
    named = [set(re.findall(r"DOIT_EDGE_[A-Z_]+", text)) for text in (source_texts, "".join(PAGES.values()))]
    # The other three are read only by the tests.
    assert named[0] == named[1] - {"DOIT_EDGE_CORPUS", "DOIT_EDGE_FUZZ_ROUNDS", "DOIT_EDGE_RECORD"}


def test_troubleshooting_quotes_real_messages(source_texts):
    quoted = re.findall(r"^\| `([a-zA-Z ]+)` \|", PAGES["docs/troubleshooting.md"], re.MULTILINE)
    assert quoted
    assert [message for message in quoted if message not in source_texts] == []


def test_the_example_files_load(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    for name in ("models/kws.toml", "targets/esp32.toml"):
        project.write(name, block("docs/projects.md", f"# {name}"))
    monkeypatch.chdir(project.folder)
    assert load_project().targets[0].memory.heap == 51200


def test_every_doit_edge_command_parses():
    found = list(commands("doit-edge"))
    assert len(found) > 5
    for _, words in found:
        command_line().parse_args(words)


def test_every_doit_command_names_real_tasks_and_flags(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    nodes = Graph(project_nodes([])).nodes
    families = {name.partition(":")[0] for name in nodes} | {"cambricon", "test", "lint"}
    found = list(commands("doit"))
    assert len(found) > 20
    for page, words in found:
        tasks = {word.partition(":")[0] for word in words[:1] if not word.startswith("-")}
        assert tasks <= families, (page, words)
        named = [node for name, node in nodes.items() if name.partition(":")[0] in tasks and isinstance(node, Command)]
        flags = {f"--{flag.name.replace('_', '-')}" for node in named for flag in node.flags} | {"--quick"}
        assert {word for word in words if word.startswith("--")} <= flags, (page, words)


@pytest.mark.slow
def test_the_readmes_way_to_your_own_model(shell, tmp_path):
    project = Project(tmp_path / "checkout")
    project.write(".venv/bin/activate", "")
    project.write("path/to/vww.tflite", (REPOSITORY / "models/digits.tflite").read_bytes())
    shutil.copy(next(REPOSITORY.glob("models/digits-test/seven/*.png")), tmp_path / "sample.png")
    assert "vww: self-test passed" in shell(project, block("README.md", "doit-edge init"))
    assert (tmp_path / "my-project/build/esp32/report.html").exists()


@pytest.mark.slow
def test_the_way_to_release(shell, tmp_path):
    project = Project(tmp_path / "project").add_example()
    shell(project, f"git init -q && git add . && git commit -qm Start\n{block('docs/releasing.md', 'git tag')}")
    assert project.json("dist/esp32/manifest.json")["version"] == "v1.2.0"


@pytest.mark.slow
def test_the_way_to_a_board_of_your_own(shell, tmp_path):
    project = Project(tmp_path / "project").add_example()
    shell(project, block("docs/boards.md", "copy-board"))
    assert project.json("build/mine/verify.json")["ok"]


@pytest.mark.slow
def test_the_way_to_a_linux_board(shell, tmp_path):
    project = Project(tmp_path / "anywhere")
    shell(project, block("docs/linux.md", "doit-edge init"))
    assert project.json("pi/build/phytium-pi/verify.json")["ok"]

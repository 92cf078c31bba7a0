"""Every dotted name resolves, and takes the arguments that it will be given.

Rules and tables name heavy code as "module:function", so neither an import nor mypy notices when it moves.
"""

import ast
import contextlib
import functools
import inspect
import itertools
import pkgutil
import re
from pathlib import Path

import pytest

from build_rules.compiler.isa import ISAS
from build_rules.engine.graph import Graph
from build_rules.engine.step import NAMED_BY_OPTIONS, Command, Input, Step, input_sources
from build_rules.model.samples.audio.stream import MODEL_FILE
from build_rules.platforms.catalog import EMULATORS, FLASHERS, S3_STAND_IN
from build_rules.platforms.timing.processors import Processor
from build_rules.project.backends import BACKENDS
from build_rules.project.firmware import board_names
from build_rules.project.linux import LinuxBoard, LinuxTarget
from build_rules.project.load import load_project
from build_rules.project.sdks import SDKS
from build_rules.project.targets import load_board
from build_rules.rules.all import project_nodes
from build_rules.rules.codegen import Rule
from build_rules.rules.verify import estimate_step
from build_rules.tuning import command
from build_rules.tuning.journal import Trial
from build_rules.tuning.kernels import Kernel
from build_rules.tuning.on_chip import ChipBench
from build_rules.tuning.on_linux import LinuxBench
from tests.projects import REPOSITORY, Project

PACKAGE = REPOSITORY / "build_rules"
SOURCES = (
    *("a.onnx", "a.tflite", "a.keras", "a.h5", "saved", "a.pt", "a.pt2", "net.py:build", "a-symbol.json"),
    *("a.prototxt", "a.kmodel", "a.cambricon"),
)
# For each dotted field of a table: how many arguments its function gets by position, and which by name.
TABLES = {
    "write": (FLASHERS, 4, []),
    "as_written": (FLASHERS, 1, []),
    "virtual_chip": (FLASHERS, 1, []),
    "virtual_port": (FLASHERS, 2, []),
    "boot": (EMULATORS, 2, ["exact_uart", "meter"]),
    "micro_kernels": (ISAS, 2, []),
    "kernels": (ISAS, 1, []),
    "maker": ({S3_STAND_IN.name: S3_STAND_IN}, 2, []),
}


def require_binding(name, keywords, positional=0):
    try:
        inspect.signature(pkgutil.resolve_name(name)).bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError as error:
        pytest.fail(f"{name}: {error}")


def settings_of(board):
    """Yield each backend of a board, with the lines of each target that takes another way through the rules."""
    is_linux = isinstance(board, LinuxBoard)
    for name in board.backends if is_linux else [board.backend]:
        backend = BACKENDS[name]
        extras = ["", 'app = "app"', *(f'precision = "{each}"' for each in backend.precisions)]
        extras += ["flex = true"] * backend.flex + ([] if is_linux else [f'sdk = "{sdk}"' for sdk in board.sdk_choices])
        yield from ((backend, f'backend = "{name}"\n{extra}') for extra in extras)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """A project with every board, backend, SDK and format, and its graph. No model's file need exist."""
    project = Project(tmp_path_factory.mktemp("dotted") / "project")
    for number, source in enumerate(SOURCES):
        project.write(f"models/m{number}.toml", f'source = "{source}"\ndata.calibration = "samples"')
    project.write("models/sound.toml", 'source = "a.onnx"\naudio.features = "front.onnx"')
    project.write("models/unused.toml", 'source = "a.onnx"\nquantise.int16 = "all"')
    project.write("targets/unused.toml", 'board = "esp32"\nmodels = ["unused"]')
    with contextlib.chdir(project.folder):
        models = [model for model in load_project().models if model.name != "unused"]
        for board in board_names():
            for number, (backend, lines) in enumerate(settings_of(load_board(board))):
                names = [model.name for model in models if model.format in backend.reads]
                project.write(f"targets/{board}-{number}.toml", f'board = "{board}"\nmodels = {names}\n{lines}')
                if "app" in lines:
                    project.write(f"targets/{board}-{number}.tuning.json", "")
        return load_project(), Graph(project_nodes([]))


class Recorded(Exception):
    pass


class MockWorkbench:
    """Keeps the steps that the tuner asks for, and stops it there."""

    folder = Path("workbench")

    def __init__(self):
        self.steps = []

    def make(self, steps, *goals):
        self.steps += steps
        raise Recorded

    def run(self, step):
        self.make([step])


def tuning_steps(target):
    workbench, kernels = MockWorkbench(), [Kernel("conv", (target.models[0].name,), 1, ({},))]
    calls = [functools.partial(command._list_kernels, target, workbench, None)]
    if isinstance(target, LinuxTarget):
        bench = LinuxBench(target, kernels, workbench, None, print)
    else:
        bench = ChipBench(target, kernels, workbench, None, print)
        calls.append(lambda: bench._link([Trial(0, 0)]))
    for call in [*calls, lambda: bench.run_models({}), lambda: list(bench.measure([Trial(0, 0)], {}))]:
        with pytest.raises(Recorded):
            call()
    return workbench.steps


def calls_of(node):
    """Yield each name that a node's work calls, with the keywords that it gets."""
    if isinstance(node, Step):
        keywords = {*node.inputs, *node.outputs, *node.options, *["log"] * node.external} - {NAMED_BY_OPTIONS}
        yield node.action, keywords
        if emitter := node.options.get("emitter"):  # The tuning log's wrapper passes on all but its own.
            yield emitter, keywords - {"log", "space", "task", "emitter"} | {"schedules"}
    elif isinstance(node, Command):
        flags = [flag.name.replace("-", "_") for flag in node.flags]
        yield node.action, {"say", *node.options, *flags, *["run"] * node.sees_run}
        for inner in (node.without_flags, node.options.get("command")):
            yield from calls_of(inner)


@pytest.fixture(scope="module")
def calls(loaded):
    project, graph = loaded
    tuned = {(each.board_name, each.backend): each for each in project.targets if BACKENDS[each.backend].tunable}
    nodes = itertools.chain(graph.nodes.values(), *map(tuning_steps, tuned.values()))
    nodes = [*nodes, estimate_step(next(each for each in project.targets if not isinstance(each.board, LinuxBoard)))]
    return {(name, frozenset(keywords)) for node in nodes for name, keywords in calls_of(node)}


@pytest.fixture(scope="module")
def scanners(loaded):
    sources = (source for step in loaded[1].steps.values() for source in input_sources(step))
    return {source.scanner for source in sources if isinstance(source, Input) and source.scanner}


@pytest.fixture(scope="module")
def source_nodes():
    """The syntax nodes of the files that could hold a dotted name."""
    texts = (file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))
    return [node for text in texts if re.search(r'"[\w.]+:[\w.]+"', text) for node in ast.walk(ast.parse(text))]


def test_the_project_has_every_backend_sdk_and_format(loaded):
    project, graph = loaded
    assert {target.backend for target in project.targets} == set(BACKENDS)
    assert {getattr(target, "sdk", None) for target in project.targets} == {None, *SDKS}
    assert {model.format for model in project.models} == {
        each for backend in BACKENDS.values() for each in backend.reads
    }
    assert [target.name for target in project.targets if f"image:{target.name}" not in graph.steps] == []


def test_every_action_takes_its_arguments(calls):
    assert len({name for name, _ in calls}) > 50
    for name, keywords in calls:
        require_binding(name, keywords)


def test_every_scanner_takes_a_path(scanners):
    assert len(scanners) >= 2
    for scanner in scanners:
        require_binding(scanner, [], 1)


@pytest.mark.parametrize("field", TABLES)
def test_every_function_in_a_table_takes_its_arguments(field):
    table, positional, keywords = TABLES[field]
    names = {getattr(record, field) for record in table.values()} - {None}
    assert names
    for name in names:
        require_binding(name, keywords, positional)


def test_every_emulator_names_a_processor():
    assert all(isinstance(pkgutil.resolve_name(each.processor), Processor) for each in EMULATORS.values())


def test_every_backend_names_a_rule():
    for backend in BACKENDS.values():
        assert isinstance(pkgutil.resolve_name(backend.rule), Rule)
        assert backend.timed_with in ("", *BACKENDS)
        assert set(backend.default_sdks) <= set(SDKS)


def test_no_name_in_the_source_escapes_these_tests(calls, scanners, source_nodes):
    parts = {part for node in source_nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    texts = {str(node.value) for node in source_nodes if isinstance(node, ast.Constant) and node not in parts}
    written = {text for text in texts if re.fullmatch(r"build_rules\.[\w.]+:[\w.]+", text)}
    in_tables = {getattr(record, field) for field, (table, *_) in TABLES.items() for record in table.values()}
    in_tables |= {emulator.processor for emulator in EMULATORS.values()}
    require_binding(MODEL_FILE, [], 3)
    in_tables.add(MODEL_FILE)
    assert written - {name for name, _ in calls} - scanners - in_tables == set()


def in_frameworks(name):
    """Find a definition in model/convert/frameworks. Its modules import frameworks that this Python lacks."""
    module, _, member = name.partition(":")
    tree = ast.parse((PACKAGE / "model/convert/frameworks" / f"{module}.py").read_bytes())
    found = [node for node in tree.body if getattr(node, "name", "") == member]
    assert found, name
    return found[0]


def test_every_loader_is_a_class(loaded):
    loaders = {model.format.loader for model in loaded[0].models} - {""}
    assert loaders
    for loader in loaders:
        assert isinstance(in_frameworks(loader), ast.ClassDef)


def test_every_call_into_a_framework_names_a_function_and_its_arguments(source_nodes):
    found = [
        (argument.value, {each.arg for each in call.keywords} - {None})
        for call in source_nodes
        if isinstance(call, ast.Call)
        for argument in call.args
        if isinstance(argument, ast.Constant) and re.fullmatch(r"\w+:\w+", str(argument.value))
        if "framework_process." in ast.unparse(call)
    ]
    assert len(found) > 5
    for name, keywords in found:
        arguments = in_frameworks(name).args
        taken = {each.arg for each in (*arguments.args, *arguments.kwonlyargs)}
        assert arguments.kwarg or keywords <= taken, name

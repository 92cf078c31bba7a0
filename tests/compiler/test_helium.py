"""Helium's micro-kernels in QEMU, as Clang and GCC build them, and their plain C on the cores that lack the unit."""

import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from build_rules.compiler.micro_kernels import helium
from build_rules.compiler.micro_kernels.helium.listing import VectorListing
from build_rules.deliver.export.library import export
from build_rules.project.targets import load_board
from build_rules.tools import zig
from tests.compiler.host import STRICT, Compiled, draw_samples, run_tool, tflite_micro
from tests.compiler.medleys import any_schedules, centred_uint8, helium_extremes
from tests.compiler.random_graphs.draft import RUNS
from tests.compiler.random_graphs.machines import Generated, machines
from tests.compiler.test_chips import EXTREMES, Case
from tests.compiler.test_cortex_m import GCC, Core, compile_for
from tests.firmware.workshop import shared_workshop

BOARD, ISA = "corstone-300", "cortex-m55"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """The model that takes each path, with the default schedules, or with the random ones of a seed."""

    @functools.cache
    def generate(prefer, seed=0):
        folder = tmp_path_factory.mktemp("helium")
        (path := folder / "paths.tflite").write_bytes(helium_extremes())
        schedules = any_schedules(path, ISA, prefer, seed) if seed else {}
        case = Case(f"{prefer}{seed}", path, path, "int8", {"isa": ISA, "prefer": prefer, "schedules": schedules})
        case.write(folder, folder / "selftest")
        return case

    return generate


@pytest.mark.slow
def test_the_board_equals_the_reference(paths, tmp_path, tmp_path_factory):
    medleys = [Case.make(tmp_path, ISA, seed, "int8", prefer) for seed, prefer in ((3, "ram"), (EXTREMES, "speed"))]
    (path := tmp_path / "uint8.tflite").write_bytes(centred_uint8())
    cases = [paths("speed"), paths("speed", 1), *medleys, Case("centred", path, path, "uint8", {"isa": ISA})]
    firmware = shared_workshop(tmp_path_factory.getbasetemp(), BOARD).build(cases)
    with firmware.device() as device:
        for at, case in enumerate(cases):
            case.check(case.code, lambda *inputs, at=at: device.run(at, [x.tobytes() for x in inputs]).outputs)
    used = set(re.findall(r"void ([a-z]+)_\w{10}\(", (firmware.folder / "codegen/speed0.c").read_text()))
    assert {path.name.partition(".")[0] for path in Path(helium.__file__).parent.glob("*.c.j2")} - used == {
        "blocks",
        "support",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prefer", "compiler"),
    [("speed", "gcc -O2 -fno-short-enums"), ("size", "gcc -O0 -fno-short-enums -ffixed-r9"), ("size", "clang -Os")],
)
def test_an_export_runs_the_vector_instructions(prefer, compiler, paths, tmp_path, tmp_path_factory):
    case, board, objects = paths(prefer), load_board(BOARD), tmp_path / BOARD
    objects.mkdir()
    inputs = {"codegen": case.path.parent, "selftests": {case.name: case.path.with_name("selftest")}}
    settings = {"chip": board.chip.name, "model_flags": board.model_flags, "arena_section": None}
    assert not export(**inputs, **settings, folder=tmp_path / "export", name="net_model", shown_as="").warnings
    name, *flags = compiler.split()
    flags += ["-mcpu=cortex-m55", "-mfloat-abi=hard", "-ffreestanding", *STRICT, f"-I{tmp_path}/export/include"]
    flags += [f"-D{case.name.upper()}_ARENA_PLACE=__attribute__((weak))", "-o", objects / "net.o"]
    flags += ["-c", tmp_path / f"export/src/{case.name}.c"]
    if name == "gcc":
        run_tool(*GCC, *flags, cwd=tmp_path)
    else:
        headers = run_tool(*GCC, "-print-file-name=include", cwd=tmp_path).strip()
        assert zig.run(["clang", "--target=arm-none-eabi", "-isystem", headers, *flags]) == (0, "")
    assert "vmlav" in run_tool("arm-none-eabi-objdump", "-m", "armv8.1-m.main", "-d", "net.o", cwd=objects)

    shutil.copy(case.path.with_name(f"{case.name}.h"), tmp_path)
    samples, weights = draw_samples(case.code, RUNS), case.path.with_name(f"{case.name}_weights.bin").read_bytes()
    model = Generated(case.name, objects.parent, case.code, weights, b"".join(x.tobytes() for s in samples for x in s))
    printed = machines()[BOARD].run([model], tmp_path, tmp_path_factory.getbasetemp())
    ours = model.outputs(re.findall(r"(?m)^outputs (.*)", printed))
    reference = tflite_micro(case.path, len(ours))
    for found, *expected in zip(ours, *(reference(*inputs) for inputs in samples), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("core", "compiler"),
    [("cortex-m0plus", "gcc"), ("cortex-m4", "clang"), ("cortex-m7", "gcc"), ("cortex-m33", "clang")],
)
def test_a_core_without_helium_gives_the_same_bytes(core, compiler, paths, tmp_path):
    case = paths("size")
    compile_for(core, compiler, "-Os", case, tmp_path)
    inputs = draw_samples(case.code, 3)[0]
    expected = tflite_micro(case.path, len(case.code.outputs))(*inputs)
    assert Core(core, case, tmp_path)(*inputs) == [y.tobytes() for y in expected]


@pytest.mark.slow
def test_plain_c_equals_the_reference(paths, tmp_path):
    case = paths("speed", 1)
    model = Compiled(case.path, tmp_path, **case.options)
    case.check(model.code, model)


def test_neighbours_use_different_units_unless_a_register_forbids_it():
    code = VectorListing()
    loads = ["vldrb.8 q0, [r1], #16", "vldrb.8 q1, [r5], #16", "vldrb.8 q2, [r5], #16", "vldrb.8 q0, [r1], #16"]
    products = ["vmladava.s8 r0, q0, q1", "vmladava.s8 r2, q0, q2"]
    with code.interleaved():
        code.emit(*loads[:3], *products, loads[3])
    assert code.lines == [*loads[:2], products[0], loads[2], products[1], loads[3]]

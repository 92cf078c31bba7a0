"""The micro-kernels with any schedule, as plain C on the host and with each chip's own instructions in its emulator."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from build_rules.backends.tvm.codegen import generate
from build_rules.base.signature import ModelCode, SelfTest
from tests.compiler.host import Compiled, draw_samples, litert, run_tool, tflite_micro
from tests.compiler.medleys import (
    any_schedules,
    dsp_extremes,
    dynamic_range_medley,
    extremes,
    int16_extremes,
    m0_extremes,
    medley,
)
from tests.firmware.workshop import shared_workshop, write_files
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow

ISAS = {"esp32": "xtensa", "esp32c3": "riscv32"}
EXTREMES, INT16_EXTREMES, DSP_EXTREMES, M0_EXTREMES, DYNAMIC_RANGE = 4, 6, 8, 10, 17
OTHER_MODELS = {
    EXTREMES: extremes,
    INT16_EXTREMES: int16_extremes,
    DSP_EXTREMES: dsp_extremes,
    M0_EXTREMES: m0_extremes,
    DYNAMIC_RANGE: functools.partial(dynamic_range_medley, DYNAMIC_RANGE),
}
# Even seeds have the default schedules.
CASES = [
    (0, "int8", "speed"),
    (1, "int8", "speed"),
    (2, "int8", "size"),
    (3, "int8", "ram"),
    (EXTREMES, "int8", "speed"),
    (5, "uint8", "speed"),
    (7, "float32", "speed"),
    (15, "int16", "speed"),
    (INT16_EXTREMES, "int16", "speed"),
    (DYNAMIC_RANGE, "float32", "speed"),
]


@dataclass
class Case:
    """A medley, in the form that a Workshop builds."""

    name: str
    path: Path
    oracle: Path  # The model that the reference runs.
    dtype: str
    options: dict

    @classmethod
    def make(cls, folder, isa, seed, dtype, prefer):
        path = folder / f"{seed}.tflite"
        path.write_bytes(OTHER_MODELS[seed]() if seed in OTHER_MODELS else medley(seed, dtype))
        schedules = any_schedules(path, isa, prefer, seed) if seed % 2 else {}
        oracle = folder / f"{seed}.oracle.tflite"
        oracle.write_bytes(dynamic_range_medley(seed, expanded=True) if seed == DYNAMIC_RANGE else path.read_bytes())
        return cls(f"net{seed}", path, oracle, dtype, {"isa": isa, "prefer": prefer, "schedules": schedules})

    def write(self, codegen, selftest):
        codegen.mkdir(exist_ok=True)
        generate(models={self.name: self.path}, folder=codegen, **self.options)
        self.code = code = msgspec.json.decode((codegen / f"{self.name}.json").read_bytes(), type=ModelCode)
        sides = {"input": code.inputs, "output": code.outputs}
        files = {f"{side}_{at}.bin": bytes(x.bytes) for side in sides for at, x in enumerate(sides[side])}
        test = SelfTest((1e30,) * len(code.outputs), "zeros", classifier=False)
        write_files(selftest, files | {"selftest.json": msgspec.json.encode(test)})

    def check(self, code, run):
        reference = litert(self.oracle) if self.dtype == "uint8" else tflite_micro(self.oracle, len(code.outputs))
        samples = draw_samples(code, 4)
        if self.dtype != "float32":
            ends = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
            samples += [[np.full_like(x, end) for x in samples[0]] for end in ends]
        for inputs in samples:
            for ours, theirs in zip(run(*inputs), reference(*inputs), strict=True):
                ours = np.frombuffer(ours, theirs.dtype).reshape(theirs.shape)
                if self.dtype == "float32":
                    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
                else:
                    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("isa", ISAS.values())
@pytest.mark.parametrize(
    ("seed", "dtype", "prefer"), [(9, "int8", "ram"), (11, "uint8", "ram"), (13, "float32", "ram")]
)
def test_plain_c_equals_the_reference(isa, seed, dtype, prefer, tmp_path):
    case = Case.make(tmp_path, isa, seed, dtype, prefer)
    model = Compiled(case.path, tmp_path, **case.options)
    case.check(model.code, model)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A board's cases, and one firmware with them all."""

    @functools.cache
    def build(board):
        folder = tmp_path_factory.mktemp(board)
        # The ESP32-C3 has no FPU, so its floats are the plain C.
        cases = [Case.make(folder, ISAS[board], *case) for case in CASES if board == "esp32" or "float32" not in case]
        return cases, shared_workshop(tmp_path_factory.getbasetemp(), board).build(cases)

    return build


@pytest.mark.parametrize("board", ISAS)
def test_a_chip_equals_the_reference(board, built):
    cases, firmware = built(board)
    with firmware.device() as device:
        for at, case in enumerate(cases):
            case.check(case.code, lambda *inputs, at=at: device.run(at, [x.tobytes() for x in inputs]).outputs)


def test_those_cases_use_every_instruction_that_is_spelled_as_bytes(built):
    text = "".join(path.read_text() for path in (built("esp32")[1].folder / "codegen").glob("*.c"))
    spelled = set(re.findall(r"^#define (\w+)\(.*\) RR", text, re.M))
    assert len(spelled) > 15
    assert spelled - set(re.findall(r"(\w+)\(", re.sub(r"#define.*", "", text))) == set()


def test_no_zero_overhead_loop_starts_across_a_word(built):
    """The chip needs that, and QEMU does not. The linker moves code, so this reads the linked bytes."""
    with built("esp32")[1].elf.open("rb") as file:
        code = ELFFile(file).get_section_by_name(".iram0.text")
        # A jump, padding, and LOOP.
        starts = [code["sh_addr"] + loop.end() for loop in re.finditer(rb"\0\x76[\x80-\x8f].", code.data(), re.DOTALL)]
    sources = (path.read_text() for path in (built("esp32")[1].folder / "codegen").glob("*.c"))
    assert (
        sum(start % 4 == 0 for start in starts) == sum(len(re.findall(r"^ +LOOP", text, re.M)) for text in sources) > 50
    )


def test_the_multiplier_never_waits_for_a_word_that_it_has_just_loaded(built):
    text = (built("esp32")[1].folder / "codegen" / "net0.c").read_text()
    lines = [line.strip() for line in text.splitlines() if re.match(r' +("_|MULA_|READ_|WRITE_|LDINC)', line)]
    steps = [re.fullmatch(r"MULA_DD_LDINC\(\w+, (\d), \w, (\d), (\d)\)", line) for line in lines]
    assert sum(map(bool, steps)) > 50
    for at, step in enumerate(steps):
        assert not step or all(not later or step[1] not in later.groups()[1:] for later in steps[at + 1 : at + 3])


@pytest.mark.parametrize(("seed", "flags"), [(1, "-O0"), (7, "-Og -fno-omit-frame-pointer")])
def test_the_assembly_leaves_a_debug_build_its_registers(seed, flags, built, tmp_path):
    source = built("esp32")[1].folder / "codegen" / f"net{seed}.c"
    strict = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-DEDGE_LX6", "-ffixed-a0"]
    run_tool("xtensa-lx106-elf-gcc", *strict, *flags.split(), "-c", source, cwd=tmp_path)


@pytest.mark.parametrize(
    ("board", "compiler"),
    [("esp32", "xtensa-lx106-elf-gcc -DEDGE_LX6"), ("esp32c3", "riscv64-unknown-elf-gcc --specs=picolibc.specs")],
)
def test_every_assembly_operand_fills_its_register(board, compiler, built, tmp_path):
    """The upper bits of a narrower operand are undefined, and whether that shows depends on the optimiser."""
    codegen, checked = built(board)[1].folder / "codegen", 0
    wide = "#define WIDE(x) (__builtin_choose_expr(sizeof(char[sizeof(x) >= 4 ? 1 : -1]), x, 0))\n"
    used = set()
    for source in codegen.glob("*.c"):
        text, count = re.subn(r'("[=+&]*r")\(', r"\1 WIDE(", source.read_text())
        (tmp_path / source.name).write_text(wide + text)
        run_tool(*compiler.split(), f"-I{codegen}", "-fsyntax-only", source.name, cwd=tmp_path)
        checked += count
        used.update(re.findall(r"KERNEL void ([a-z]+)_", text))
    assert checked > 20
    folder = REPOSITORY / "build_rules/compiler/micro_kernels" / ISAS[board].removesuffix("32")
    assert {path.name.partition(".")[0] for path in folder.glob("*.c.j2")} - used == {"support"}

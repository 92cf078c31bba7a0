"""The Cortex-M's micro-kernels as an export's users build them: for each core, with GCC and Clang, and no C library."""

import functools
from pathlib import Path

import pytest
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from build_rules.deliver.export.library import export
from build_rules.project.targets import load_board
from build_rules.tools import zig
from tests.compiler.host import STRICT, Compiled, run_tool
from tests.compiler.test_chips import DSP_EXTREMES, EXTREMES, INT16_EXTREMES, Case

pytestmark = pytest.mark.slow

GCC = ["arm-none-eabi-gcc", "-mthumb"]
MEMORY_BYTES, RETURN = 1 << 20, 0x100
# Unicorn has no M0+, whose instructions are the M0's, and no M55.
CORES = {"cortex-m0plus": "M0", "cortex-m4": "M4", "cortex-m7": "M7", "cortex-m33": "M33"}
SAVED = [getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(4, 12)]
ASSEMBLY = "sp!, {r7, r8, r9, sl, fp}"  # Each micro-kernel starts by saving these.
CASES = {
    "medley": (0, "int8", "speed"),
    "tuned": (1, "int8", "speed"),
    "small": (2, "int8", "size"),
    "frugal": (3, "int8", "ram"),
    "uint8": (5, "uint8", "speed"),
    "int16": (15, "int16", "speed"),
    "extremes": (EXTREMES, "int8", "speed"),
    "int16 extremes": (INT16_EXTREMES, "int16", "speed"),
    "dsp extremes": (DSP_EXTREMES, "int8", "speed"),
}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    @functools.cache
    def generate(name):
        folder = tmp_path_factory.mktemp("cortex_m")
        case = Case.make(folder, "cortex-m4", *CASES[name])
        case.write(folder, folder / "selftest")
        return case

    return generate


def compile_for(core, compiler, flags, case, folder):
    """Neither compiler is given a C library's headers."""
    arguments = [*flags.split(), "-ffreestanding", "-c", case.path.with_name(f"{case.name}.c"), "-o", folder / "net.o"]
    if compiler == "gcc":
        own_headers = run_tool(*GCC, "-print-file-name=include", cwd=folder).strip()
        run_tool(*GCC, f"-mcpu={core}", *STRICT, "-nostdinc", "-isystem", own_headers, *arguments, cwd=folder)
    else:
        # The extension is optional in an M33, and Zig leaves it out.
        cpu = core.replace("-", "_") + "+dsp" * (core == "cortex-m33")
        target = ["-target", "thumb-freestanding-eabi", f"-mcpu={cpu}"]
        quiet = ["-g0", "-fno-sanitize=all", "-fno-stack-protector", "-fno-unwind-tables"]
        assert zig.run(["cc", *target, *quiet, "-Wall", "-Wextra", *arguments]) == (0, "")
    return run_tool("arm-none-eabi-objdump", "-d", "net.o", cwd=folder)


class Core:
    """Runs a compiled model. Each call must preserve the registers that the ABI says it does."""

    def __init__(self, core, case, folder, library=None):
        self._case, source = case, case.path.parent
        model = [library] if library else ["net.o", source / f"{case.name}_weights.S"]
        files = [*model, Path(__file__).with_name("freestanding.c"), "-lgcc"]
        options = f"-Wl,-e,{case.name}_run,-z,noexecstack,--no-enum-size-warning"
        run_tool(*GCC, f"-mcpu={core}", f"-I{source}", "-nostdlib", options, *files, "-o", "net.elf", cwd=folder)
        self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self._cpu.ctl_set_cpu_model(getattr(arm_const, f"UC_CPU_ARM_CORTEX_{CORES[core]}"))
        self._cpu.mem_map(0, MEMORY_BYTES)
        with (folder / "net.elf").open("rb") as file:
            elf = ELFFile(file)
            self._symbols = {x.name: x["st_value"] for x in elf.get_section_by_name(".symtab").iter_symbols()}
            for segment in elf.iter_segments("PT_LOAD"):
                self._cpu.mem_write(segment["p_vaddr"], segment.data())

    def _call(self, function, argument=0):
        kept = {register: 0x5A5A0000 + register for register in SAVED} | {arm_const.UC_ARM_REG_SP: MEMORY_BYTES}
        for register, value in (
            kept | {arm_const.UC_ARM_REG_LR: RETURN | 1, arm_const.UC_ARM_REG_R0: argument}
        ).items():
            self._cpu.reg_write(register, value)
        self._cpu.emu_start(self._symbols[f"{self._case.name}_{function}"], RETURN, count=50_000_000)
        assert self._cpu.reg_read(arm_const.UC_ARM_REG_PC) == RETURN
        assert {register: self._cpu.reg_read(register) for register in kept} == kept
        return self._cpu.reg_read(arm_const.UC_ARM_REG_R0)

    def __call__(self, *inputs):
        code = self._case.code
        self._cpu.mem_write(self._symbols[f"{self._case.name}_arena"], b"\x7b" * code.arena_bytes)
        for at, array in enumerate(inputs):
            self._cpu.mem_write(self._call("input", at), array.tobytes())
        assert self._call("run") == 0
        return [self._cpu.mem_read(self._call("output", at), y.bytes) for at, y in enumerate(code.outputs)]

    def unaligned_reads(self):
        """With this hook, Unicorn can loop for ever at a load in an IT block. GCC makes none at -Og."""
        found = []
        self._cpu.hook_add(unicorn.UC_HOOK_MEM_READ, lambda _, __, at, size, *___: at % size and found.append(at))
        self._cpu.ctl_flush_tb()
        self._call("run")
        return found


@pytest.mark.parametrize(
    ("name", "core", "compiler", "flags"),
    [
        ("medley", "cortex-m4", "clang", "-O2 -fno-unroll-loops"),
        ("tuned", "cortex-m4", "gcc", "-O0"),
        ("small", "cortex-m33", "gcc", "-Os -fno-omit-frame-pointer -ffixed-r9"),
        ("frugal", "cortex-m7", "clang", "-O0 -fno-omit-frame-pointer"),
        ("uint8", "cortex-m7", "gcc", "-O2"),
        ("int16", "cortex-m33", "clang", "-Os"),
        ("extremes", "cortex-m4", "gcc", "-Og"),
        ("int16 extremes", "cortex-m4", "gcc", "-Og"),
        ("dsp extremes", "cortex-m4", "gcc", "-O2"),
        ("dsp extremes", "cortex-m0plus", "gcc", "-Os"),
        ("small", "cortex-m0plus", "clang", "-Os"),
        ("dsp extremes", "cortex-m4", "gcc", "-Og -DEDGE_PORTABLE"),
    ],
)
def test_a_core_equals_the_reference(name, core, compiler, flags, generated, tmp_path):
    case = generated(name)
    listing = compile_for(core, compiler, flags, case, tmp_path)
    assert (ASSEMBLY in listing) == (core != "cortex-m0plus" and "EDGE_PORTABLE" not in flags)
    case.check(case.code, Core(core, case, tmp_path))


@pytest.mark.parametrize("name", ["tuned", "dsp extremes"])
def test_the_assembly_reads_only_aligned_words(name, generated, tmp_path):
    """LDRD and LDM fault otherwise, and so does LDR if the application sets UNALIGN_TRP."""
    compile_for("cortex-m4", "gcc", "-Og -mno-unaligned-access", generated(name), tmp_path)
    assert not Core("cortex-m4", generated(name), tmp_path).unaligned_reads()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_m55_gets_the_assembly(compiler, generated, tmp_path):
    assert ASSEMBLY in compile_for("cortex-m55", compiler, "-Os", generated("dsp extremes"), tmp_path)


def test_an_export_builds_for_each_core_with_cmake_and_without(generated, tmp_path):
    """The Pico SDK, STM32Cube and Zephyr use CMake. Arduino compiles src/ with its own flags."""
    case, board, library = generated("dsp extremes"), load_board("nucleo-f446re"), tmp_path / "export"
    inputs = {"codegen": case.path.parent, "selftests": {case.name: case.path.with_name("selftest")}}
    settings = {"chip": board.chip.name, "model_flags": board.model_flags, "arena_section": None}
    assert not export(**inputs, **settings, folder=library, name="net_model", shown_as="").warnings

    cross = ["SYSTEM_NAME=Generic", f"C_COMPILER={GCC[0]}", "TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"]
    cross.append("C_FLAGS=-mthumb -mcpu=cortex-m33 -ffreestanding -Wall -Wextra")
    run_tool("cmake", "-S", library, "-B", ".", *(f"-DCMAKE_{each}" for each in cross), cwd=tmp_path)
    run_tool("cmake", "--build", ".", cwd=tmp_path)
    assert ASSEMBLY in run_tool("arm-none-eabi-objdump", "-d", "libnet_model.a", cwd=tmp_path)
    case.check(case.code, Core("cortex-m33", case, tmp_path, "libnet_model.a"))

    for core, level in (("cortex-m0plus", "-Os"), ("cortex-m4", "-O0")):
        flags = [f"-mcpu={core}", level, *STRICT, "-ffreestanding", "-nostdlib", "-r"]
        run_tool(*GCC, *flags, *library.glob("src/*.c"), "-o", "both.o", cwd=tmp_path)
        case.check(case.code, Core(core, case, tmp_path, "both.o"))


@pytest.mark.parametrize("name", ["frugal", "extremes"])
def test_plain_c_equals_the_reference(name, generated, tmp_path):
    case = generated(name)
    model = Compiled(case.path, tmp_path, **case.options)
    case.check(model.code, model)

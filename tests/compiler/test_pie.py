"""The ESP32-S3's vector kernels: their encodings, and their outputs as plain C and in the emulator."""

import re

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from build_rules.compiler.micro_kernels.pie.listing import CORE, Listing
from build_rules.platforms.espressif.s3.instructions import INSTRUCTIONS
from tests.compiler import pie_models
from tests.compiler.host import Compiled, run_tool, tflite_micro
from tests.compiler.medleys import any_schedules, extremes
from tests.compiler.plans import planned
from tests.compiler.test_chips import Case
from tests.firmware.workshop import shared_workshop
from tests.projects import REPOSITORY

slow = pytest.mark.slow
ISA = "xtensa-s3"
# The bytes come from the tables of Espressif's assembler: xtensa-modules.c for the ESP32-S3 in xtensa-overlays.
VENDORS_BYTES = {
    "ee.vld.128.ip q2, a11, 192": "b40c93",
    "ee.vld.l.64.ip q4, a12, 168": "c415a9",
    "ee.vst.128.ip q7, a9, -992": "94c2fa",
    "ee.vst.l.64.ip q6, a9, 88": "940bb4",
    "ee.ld.128.usar.ip q7, a10, -112": "a4f9f1",
    "ee.src.q q4, q6, q7": "44e3fc",
    "ee.srci.2q q2, q7, 15": "f47adc",
    "ee.ld.accx.ip a10, -232": "a4634e",
    "ee.st.accx.ip a13, -1000": "d40342",
    "ee.vmulas.s8.accx.ld.ip q6, a14, -448, q2, q7": "eeb482fb",
    "ee.zero.qacc": "440825",
    "ee.mov.s16.qacc q5": "24ffed",
    "ee.ldqa.u16.128.ip a2, -816": "244d45",
    "ee.ld.qacc_l.l.128.ip a14, -1936": "e40740",
    "ee.ld.qacc_l.h.32.ip a6, -28": "647956",
    "ee.ld.qacc_h.l.128.ip a11, 912": "b43906",
    "ee.ld.qacc_h.h.32.ip a8, 220": "84371e",
    "ee.st.qacc_l.l.128.ip a14, 1728": "e46c0c",
    "ee.st.qacc_l.h.32.ip a8, -108": "84655d",
    "ee.st.qacc_h.l.128.ip a13, 1248": "d44e0d",
    "ee.st.qacc_h.h.32.ip a11, -60": "b47152",
    "ee.vmulas.s16.qacc q2, q3": "843a1a",
    "ee.vmulas.s16.qacc.ld.ip q3, a12, -80, q7, q6": "cffb09fd",
    "ee.vmulas.u16.qacc.ld.ip q4, a11, -288, q3, q6": "befe05fa",
    "ee.srcmb.s16.qacc q1, a6": "64f2cd",
    "ee.vzip.8 q5, q6": "d453fc",
    "ee.vzip.16 q6, q2": "b463dc",
    "ee.vunzip.8 q6, q7": "a4e3fc",
    "ee.vunzip.16 q3, q5": "84b3ec",
    "ee.vunzip.32 q1, q6": "9413fc",
    "ee.zero.q q6": "a47ffd",
    "ee.andq q2, q6, q7": "e43cdd",
    "ee.vadds.s16 q7, q6, q4": "64c6be",
    "ee.vadds.s32 q1, q3, q7": "74db8e",
    "ee.vmax.s8 q1, q4, q2": "44b48e",
    "ee.vmin.s8 q1, q3, q4": "74e38e",
    "ee.vcmp.lt.s8 q5, q7, q1": "14afae",
    "ee.vcmp.lt.s16 q4, q6, q5": "f44eae",
}
# Debian's assembler knows these, but not LOOP. A branch's operand is given for it and for a Listing.
CORE_LINES = {
    "_addi a3, a9, -77": "addi a3, a9, -77",
    "_addmi a12, a5, -27904": "addmi a12, a5, -27904",
    "_movi a6, -1234": "movi a6, -1234",
    "mov.n a11, a4": "mov.n a11, a4",
    "add.n a13, a6, a3": "add.n a13, a6, a3",
    "nop.n": "nop.n",
    "_beqz a7, . + 6": "beqz a7, 2",
    "_bnez a10, . - 17": "bnez a10, -21",
    "_j . - 22": "j -26",
}


def spelled(lines, folder):
    """The bytes that the compiler's macros give for some lines of assembly."""
    code = Listing()
    for name, *operands in (line.replace(",", "").split() for line in lines):
        code.add(name, *(x if x[0] == "a" else int(x.lstrip("q")) for x in operands))
    support = (REPOSITORY / "build_rules/compiler/micro_kernels/pie/support.c.j2").read_text()
    shared, values = support[support.index("#define PIE_LISTING") : support.index("{% for definition")], code.values()
    listing = "__asm__(PIE_LISTING " + " ".join(values["listing"]) + ");"
    (folder / "listing.c").write_text("\n".join([shared, *values["macros"], listing]))
    text = run_tool("xtensa-lx106-elf-gcc", "-S", "listing.c", "-o", "-", cwd=folder)
    return assembled(re.sub(r"%\[(\w+)\]", r"\1", text), folder)[4:]


def assembled(text, folder):
    (folder / "lines.s").write_text(text + "\n")
    run_tool("xtensa-lx106-elf-gcc", "-c", "lines.s", cwd=folder)
    with (folder / "lines.o").open("rb") as file:
        return ELFFile(file).get_section_by_name(".text").data()


def test_each_vector_instruction_has_the_vendors_bytes(tmp_path):
    assert [line.split()[0] for line in VENDORS_BYTES] == list(INSTRUCTIONS)
    assert spelled(VENDORS_BYTES, tmp_path).hex() == "".join(VENDORS_BYTES.values())


def test_each_core_instruction_has_the_assemblers_bytes(tmp_path):
    assert {line.split()[0] for line in CORE_LINES.values()} == set(CORE) - {"loop"}
    theirs = assembled("\n".join(CORE_LINES), tmp_path)
    assert spelled(CORE_LINES.values(), tmp_path) == theirs


class PlannedCase(Case):
    def write(self, codegen, selftest):
        with planned(self.plan, 0):
            super().write(codegen, selftest)


MODELS = {
    "wide": (lambda: pie_models.wide_medley(0), "speed", "roomy"),
    "tuned": (lambda: pie_models.wide_medley(1), "speed", "roomy"),
    "compact": (lambda: pie_models.wide_medley(2), "size", "roomy"),
    "chained": (lambda: pie_models.wide_medley(3), "speed", "chained"),
    "rescaling": (lambda: pie_models.rescaling_limits(pie_models.VECTOR_FACTORS), "speed", "roomy"),
    "beyond": (lambda: pie_models.rescaling_limits(pie_models.SCALAR_FACTORS), "speed", "roomy"),
    "extremes": (extremes, "speed", "roomy"),
    "uint8": (pie_models.unsigned, "speed", "roomy"),
}


def case_of(name, folder):
    (model, prefer, plan), path = MODELS[name], folder / f"{name}.tflite"
    path.write_bytes(model())
    schedules = any_schedules(path, ISA, prefer, 0) if name == "tuned" else {}
    options = {"isa": ISA, "prefer": prefer, "schedules": schedules}
    case = PlannedCase(name, path, path, "uint8" if name == "uint8" else "int8", options)
    case.plan = plan
    return case


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The cases, and one firmware with them all."""
    folder = tmp_path_factory.mktemp("pie")
    cases = [case_of(name, folder) for name in MODELS]
    return cases, shared_workshop(tmp_path_factory.getbasetemp(), "esp32s3").build(cases)


def source_of(name, built):
    return built[1].folder / "codegen" / f"{name}.c"


@slow
def test_the_chip_equals_the_reference(built):
    cases, firmware = built
    with firmware.device() as device:
        for at, case in enumerate(cases):
            case.check(case.code, lambda *inputs, at=at: device.run(at, [x.tobytes() for x in inputs]).outputs)


@slow
@pytest.mark.parametrize("name", ["tuned", "rescaling", "uint8"])
def test_the_plain_c_equals_the_reference(name, tmp_path):
    case = case_of(name, tmp_path)
    model = Compiled(case.path, tmp_path, **case.options)
    case.check(model.code, model)


@slow
def test_an_add_equals_the_reference_for_every_pair_of_bytes(tmp_path):
    (path := tmp_path / "sums.tflite").write_bytes(pie_models.every_sum())
    model, values = Compiled(path, tmp_path, ISA), np.arange(-128, 128, dtype=np.int8)
    inputs = list(np.meshgrid(values, values)) * 3
    np.testing.assert_array_equal(model(*inputs), tflite_micro(path, 3)(*inputs))
    assert model.source.count("EE_ZERO_QACC()\n") == 2


@slow
def test_only_layers_beyond_the_limits_get_scalar_kernels(built):
    scalar, vector = r"^ +MULA_D", r"^ +EE_VMULAS"
    for name, used, unused in (("rescaling", vector, scalar), ("uint8", vector, scalar), ("beyond", scalar, vector)):
        text = source_of(name, built).read_text()
        assert re.search(used, text, re.M)
        assert not re.search(unused, text, re.M)


@slow
def test_those_cases_use_every_instruction(built):
    text = "".join(source_of(name, built).read_text() for name in MODELS)
    used = set(re.findall(r"^ +(?:OP_|(?=EE_))(\w+)", text, re.M))
    assert used == {name.upper().replace(".", "_") for name in (*CORE, *INSTRUCTIONS)}


@slow
def test_no_zero_overhead_loop_starts_across_a_word(built):
    """The chip needs that, and QEMU does not. The linker moves code, so this reads the linked bytes."""
    with built[1].elf.open("rb") as file:
        code = ELFFile(file).get_section_by_name(".iram0.text")
        # LOOP, and then a vector instruction of three bytes.
        loops = re.finditer(rb"\x76[\x80-\x8f].(?=[%b])" % re.escape(bytes(range(4, 256, 16))), code.data(), re.DOTALL)
        offsets = [(code["sh_addr"] + loop.end()) % 4 for loop in loops]
    written = sum(len(re.findall(r"OP_LOOP.*\n +EE_", source_of(name, built).read_text())) for name in MODELS)
    assert sum(offset < 2 for offset in offsets) >= written > 50


@slow
def test_the_assembly_leaves_a_debug_build_its_registers(built, tmp_path):
    strict = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-DEDGE_LX6", "-DEDGE_PIE", "-ffixed-a0"]
    run_tool("xtensa-lx106-elf-gcc", *strict, "-O0", "-c", source_of("wide", built), cwd=tmp_path)

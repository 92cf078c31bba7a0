"""The tables of encodings, against the disassemblers of binutils, on random instructions."""

import random
import re
import subprocess

import pytest

from build_rules.platforms.timing.meter import decode
from build_rules.platforms.timing.processors import CORTEX_M4, ESP32, ESP32_C3, K210

pytestmark = pytest.mark.slow

RISCV = ["riscv64-unknown-elf-objdump", "-M", "numeric,no-aliases", "-m"]
# The instructions that compiled models use. The ESP8266's disassembler knows neither MAC16 nor the FPU.
RISCV_NAMES = (
    r"(c\.)?(l[bhwd]u?|s[bhwd]|lui|li|mv|(add|sub|and|or|xor|s[lr][la]|slt|mul|div|rem)[ihsuw]*|b(eq|ne|lt|ge)[uz]?|j)"
    r"|jalr?|c\.jr|f[ls]w|f(n?madd|n?msub|add|sub|mul|div|min|max|eq|lt|le)\.s|fcvt\.(s\.wu?|wu?\.s)|fmv\.[xw]\.[xw]"
)
XTENSA_NAMES = (
    r"(l(8u|16[us]|32)i|l32r|s(8|16|32)i|(add|sub)(i|mi|x[248])?|and|x?or|neg|abs|movi?|s[lr][la]i?|src|extui|mull"
    r"|mul16[us]|mov(eqz|nez|ltz|gez)|b(eq|ne|lt|ge)u?[iz]?|bb[cs]i?|j|jx|call0|callx0|ssr|ssl|nsau?)(\.n)?"
)


@pytest.mark.parametrize(
    ("processor", "command", "names", "firsts"),
    [
        (ESP32, ["xtensa-lx106-elf-objdump", "-m", "xtensa"], XTENSA_NAMES, {"a": 16}),
        (ESP32_C3, [*RISCV, "riscv:rv32"], RISCV_NAMES, {"x": 0, "f": 32}),
        (K210, [*RISCV, "riscv:rv64"], RISCV_NAMES, {"x": 0, "f": 32}),
    ],
    ids=["esp32", "esp32c3", "k210"],
)
def test_sizes_registers_and_kinds_are_the_disassemblers(tmp_path, processor, command, names, firsts):
    code = random.Random(0).randbytes(300_000)
    (tmp_path / "code").write_bytes(code)
    listing = subprocess.run([*command, "-D", "-b", "binary", tmp_path / "code"], capture_output=True, text=True)
    table, seen = decode(code, processor), set()
    for at, digits, name, operands in re.findall(r"(?m)^ *(\w+):\t(\w+) *\t(\S+)\t?([^#\n]*)", listing.stdout):
        if not re.fullmatch(names, name):
            continue
        ours, line = table[int(at, 16)], f"{digits} {name} {operands}"
        named = re.findall(rf"\b([{''.join(firsts)}])(\d+)\b", operands)
        registers = [firsts[letter] + int(number) for letter, number in named]
        has_result = not re.match(r"(c\.|f)?(s[bhwd]$|s\d|ss[rl]|b|j$|j[xr]|call)", name)
        assert ours["size"] == len(digits) // 2, line
        assert ours["registers"][0] == (registers[0] if has_result else 0), line
        assert {*ours["registers"].tolist(), 0} == {*registers, 0}, line
        assert ours["flags"] == bool(re.match(r"(c\.|f)?l([bhwd]|\d)", name)), line
        if not processor.predicts:
            assert bool(ours["taken"]) == bool(re.match(r"(c\.)?(b|j|call)", name)), line
        if re.match("mul|div|rem", name) and name not in ("mul", "mulw"):
            assert ours["cycles"] + ours["latency"] > 2, line
        seen.add(name)
    assert len(seen) > 50


def registers_in(operands):
    """How many words a list such as {r4, r5, lr} or {d8-d9} holds."""
    spans = re.findall(r"([a-z]+)(\d*)(?:-[sd](\d+))?", operands.partition("{")[2].partition("}")[0])
    return sum((int(last) - int(first) + 1 if last else 1) * (1 + (kind == "d")) for kind, first, last in spans)


def test_thumbs_sizes_and_cycles_follow_from_the_disassemblers_names(tmp_path):
    """The cycles are those of the Cortex-M4's manual, before any overlap or wait."""
    code = re.sub(rb"(?s)(.)\xbf", b"\0\0", random.Random(0).randbytes(200_000))  # IT would change the next names.
    (tmp_path / "code").write_bytes(code)
    command = ["arm-none-eabi-objdump", "-m", "armv7e-m", "-M", "force-thumb,reg-names-raw", "-D", "-b", "binary"]
    listing = subprocess.run([*command, tmp_path / "code"], capture_output=True, text=True).stdout
    table, seen = decode(code, CORTEX_M4), set()
    for at, digits, name, operands in re.findall(r"(?m)^ *(\w+):\t(\w+(?: \w+)?) *\t(\S+)\t?(.*)", listing):
        ours, line = table[int(at, 16)], f"{digits} {name} {operands}"
        name = name.removesuffix(".w").removesuffix(".n")
        assert ours["size"] == len(digits.replace(" ", "")) // 2, line
        if re.search(
            r"(?i)undef|unpred|\?|r15|VPR|P0|FP[SC]|f32 [dq]|\b[sd]([3-9]\d|1[6-9]|2\d)|overflow|illegal|invalid", line
        ):
            continue
        if re.fullmatch(r"f[89][0-7]. .([1-7].|0[4-9a-f]).", digits):
            continue  # These are undefined, but objdump takes them for loads and stores with an index.
        if re.fullmatch(r"ldr(s?[bh])?", name):
            address = re.findall(r"r(\d+)", operands.partition("@")[0].partition("[")[2])
            assert {*ours["registers"][1:].tolist()} - {0, 29} == {16 + int(each) for each in address} - {29}, line
            assert (ours["cycles"], ours["registers"][0]) == (2, 16 + int(re.match(r"r(\d+)", operands)[1])), line
        elif re.fullmatch(r"v?(ldm|stm)(ia|db)?|v?push|v?pop", name) and 0 < registers_in(operands) <= 32:
            assert ours["cycles"] == 1 + registers_in(operands), line
        elif re.fullmatch(r"(ldr|str)d", name) or (name in ("vldr", "vstr") and operands.startswith("d")):
            assert ours["cycles"] == 3, line
        elif re.fullmatch(r"str[bh]?", name):
            assert ours["cycles"] == len(re.findall(r"r\d|pc|sp", operands.partition("@")[0].partition("[")[2])), line
        elif re.fullmatch(r"b(l|x|eq|ne|lt|gt|le|ge|cs|cc|hi|ls|mi|pl)?|cbn?z", name):
            assert (ours["cycles"], ours["taken"]) == (1, 2), line
        elif re.fullmatch(r"(add|sub|mov|and|orr|eor|ls[lr]|asr|mul)s?|[su]xt[a-z0-9]+|smla\w+|smm\w+|[su]sat", name):
            assert (ours["cycles"], ours["taken"]) == (1, 0) or "pc" in operands, line
        elif cycles := {"vadd.f32": 1, "vmul.f32": 1, "vmla.f32": 3, "vfma.f32": 3, "vldr": 2, "vstr": 1}.get(name):
            assert ours["cycles"] == cycles, line
        else:
            continue
        seen.add(name)
    assert len(seen) > 50

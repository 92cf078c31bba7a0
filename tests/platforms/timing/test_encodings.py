"""The tables of encodings, against the disassemblers of binutils, on random instructions."""

import random
import re
import subprocess

import pytest

from build_rules.platforms.timing.meter import decode
from build_rules.platforms.timing.processors import ESP32, ESP32_C3, K210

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

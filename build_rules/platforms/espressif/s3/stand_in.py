"""Xtensa code that makes up for what QEMU's core lacks of an ESP32-S3: its ROM, and its vector unit.

It is no part of any firmware. The board's own compiler builds it on first use, from the files in c/.
"""

from pathlib import Path
from typing import NamedTuple

from build_rules.base.errors import ToolError
from build_rules.tools import identity, process
from build_rules.tools.built_tools import BuiltTool
from build_rules.tools.programs import Program

_SOURCES = Path(__file__).with_name("c")
_SCRIPT, _TABLE, _ELF = _SOURCES / "stand_in.ld", _SOURCES / "table.h.j2", "stand_in.elf"
_CODE = (_SOURCES / "entries.S", _SOURCES / "trap.c")
# QEMU looks up the target of each indirect jump, which takes longer than a few comparisons.
_FLAGS = (
    "-O2",
    "-fno-jump-tables",
    "-Werror=switch",
    "-mtext-section-literals",
    "-fno-strict-aliasing",
    "-ffreestanding",
    "-nostdlib",
    "-Wl,--no-relax",
)


class Linked(NamedTuple):
    segments: dict[int, bytes]  # By address.
    symbols: dict[str, int]


class StandIn(BuiltTool):
    name = "esp32s3-stand-in"
    described = "the emulator's model of the vector unit (a second, once)"
    environments = ()
    recipe = (
        *_CODE,
        _SOURCES / "vector_unit.h",
        _SCRIPT,
        _TABLE,
        _SOURCES.with_name("instructions.py"),
        Path(__file__),
    )

    def __init__(self, gcc: Program) -> None:
        self._gcc = gcc

    def identity(self, memory: identity.Memory) -> str:
        self._gcc.path()  # Say early if it is missing. Its version changes no result.
        return super().identity(memory)

    def make(self, folder: Path) -> None:
        from build_rules.base.templates import environment
        from build_rules.platforms.espressif.s3 import instructions

        (folder / "table.h").write_text(environment(_SOURCES).get_template(_TABLE.name).render(vars(instructions)))
        code, output = process.run(
            [self._gcc.path(), *_FLAGS, "-I", folder, "-T", _SCRIPT, *_CODE, "-lgcc", "-o", folder / _ELF]
        )
        if code != 0:
            raise ToolError(f"cannot compile {self.name}", details=output.splitlines()[-8:], fix="please report this")

    def linked(self) -> Linked:
        from build_rules.platforms.toolchain import elf_file

        elf = self.path() / _ELF
        return Linked({each.address: each.data for each in elf_file.sections(elf)}, elf_file.addresses(elf))

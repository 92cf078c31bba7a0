"""Xtensa code that makes up for what QEMU's core lacks of an ESP32-S3: its ROM, and its vector unit.

It is no part of any firmware. The board's own compiler builds it on first use, from the files in c/.
"""

from pathlib import Path
from typing import NamedTuple

from build_rules.base.errors import ToolError
from build_rules.base.templates import environment
from build_rules.platforms.catalog import S3_STAND_IN
from build_rules.platforms.espressif.s3 import instructions
from build_rules.platforms.toolchain import elf_file
from build_rules.tools import process

_SOURCES = Path(__file__).with_name("c")
_ELF = "stand_in.elf"
_FLAGS = (
    *("-O2", "-fno-strict-aliasing", "-ffreestanding", "-nostdlib", "-mtext-section-literals", "-Wl,--no-relax"),
    "-fno-jump-tables",  # QEMU looks up the target of each indirect jump, which takes longer than a few comparisons.
    "-Werror=switch",  # Each row of instructions.py needs its case.
)


class Linked(NamedTuple):
    segments: dict[int, bytes]  # By address.
    symbols: dict[str, int]


def make(gcc: Path, folder: Path) -> None:
    (folder / "table.h").write_text(environment(_SOURCES).get_template("table.h.j2").render(vars(instructions)))
    sources = [_SOURCES / name for name in ("stand_in.ld", "entries.S", "trap.c")]
    code, output = process.run([gcc, *_FLAGS, "-I", folder, "-T", *sources, "-lgcc", "-o", folder / _ELF])
    if code != 0:
        raise ToolError(
            f"cannot compile {S3_STAND_IN.name}", details=output.splitlines()[-8:], fix="please report this"
        )


def linked() -> Linked:
    elf = S3_STAND_IN.path() / _ELF
    return Linked({each.address: each.data for each in elf_file.sections(elf)}, elf_file.addresses(elf))

"""The toolchains, flashers and emulators that a board can name.

A chip family keeps its code in one folder beside this file, and adds its entries to the three tables here.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from build_rules.base.dotted import Dotted
from build_rules.base.errors import EdgeError, unknown
from build_rules.project.board import Board
from build_rules.tools.built_tools import BuiltTool, GuestCode, InstructionCounter, QemuMeter
from build_rules.tools.programs import Package, Program, SharedLibrary
from build_rules.tools.sysroot import CORTEX_M0, CORTEX_M4F, RV32IMC, Sysroot

Entry = TypeVar("Entry")

_USE_WSL = (
    "it comes as a Debian or Ubuntu package: work in WSL on Windows, and in a container or virtual machine elsewhere;"
    " or use the board esp32c3, which needs no system package, or the export task"
)


class Toolchain(Struct, frozen=True):
    gcc: Program  # Compiles C, C++ and assembly, and links.
    binutils: str  # The prefix of the names of ar, objcopy and addr2line, which are installed with gcc's linker.
    link_flags: tuple[str, ...] = ()

    def binutil(self, name: str) -> Program:
        return Program(self.binutils + name, self.gcc.packages, elsewhere=self.gcc.elsewhere)


class Flasher(Struct, frozen=True):
    """A way to put firmware on a chip. The package of `write` also holds flashing.md.j2, a release's instructions."""

    tools: tuple[Package, ...]
    parts: Mapping[str, str]  # The files that `pack` writes besides firmware.bin and image.json, by argument name.
    pack: Dotted  # The action of `image:T`, which turns the ELF file into the files that `write` takes.
    write: Dotted  # (image, hardware, port, say) -> None: writes the image through a port.
    as_written: Dotted  # (image) -> bytes: the contents of a blank flash after `write`.
    virtual_chip: Dotted | None  # (chip) -> the chip's side of the protocol, for `--port virtual`.
    chip_keys: tuple[str, ...] = ()  # The optional keys of board.toml's [chip] table that this flasher needs.
    # (what `virtual_chip` returns, flash) -> a context manager that gives the port for `write`.
    virtual_port: Dotted = "build_rules.platforms.devices.loader_port:serve"

    @property
    def files(self) -> dict[str, str]:
        """All the files that `pack` writes, by argument name."""
        return {"whole": "firmware.bin", "manifest": "image.json", **self.parts}


class Emulator(Struct, frozen=True):
    """A way to run a chip's firmware on this machine."""

    tools: tuple[Program | BuiltTool, ...]
    # (flash, board, *, exact_uart, meter) -> a context manager that gives an EmulatorLink. With `exact_uart` the
    # firmware's own UART driver runs, which is slow. `meter` is a Meter to feed, or None.
    boot: Dotted
    processor: Dotted  # The chip's Processor, by which its time is estimated.
    meter: tuple[BuiltTool, ...] = ()  # What it needs, beside `tools`, to feed a meter.
    # Addresses that the chip does not use, where the emulator can add RAM for arenas that do not fit the chip.
    extra_ram: range | None = None


_GCC_PARTS = (
    "-print-prog-name=cc1",
    "-print-prog-name=cc1plus",
    "-print-prog-name=as",
    "-print-prog-name=ld",
    "-print-libgcc-file-name",
)
_LX106 = Program(
    "xtensa-lx106-elf-gcc",
    packages=("gcc-xtensa-lx106", "binutils-xtensa-lx106", "picolibc-xtensa-lx106-elf"),
    parts=(*_GCC_PARTS, "-print-file-name=libc.a", "-print-file-name=libm.a"),
    elsewhere=_USE_WSL,
)

TOOLCHAINS: dict[str, Toolchain | Sysroot] = {
    # The ESP8266's compiler. Its call0 code is a subset of what the ESP32's LX6 core runs.
    "xtensa-lx106": Toolchain(
        gcc=_LX106,
        binutils="xtensa-lx106-elf-",
        # Linker relaxation has to decode the code, and this linker does not know the LX6's extra opcodes.
        link_flags=("-Wl,--no-relax",),
    ),
    "riscv64-elf": Toolchain(
        gcc=Program(
            "riscv64-unknown-elf-gcc",
            packages=("gcc-riscv64-unknown-elf", "binutils-riscv64-unknown-elf", "picolibc-riscv64-unknown-elf"),
            # The C library is not on gcc's own path: picolibc.specs adds its folder.
            parts=(
                *_GCC_PARTS,
                "-print-file-name=picolibc.specs",
                "-print-file-name=../../../picolibc/riscv64-unknown-elf/lib/libc.a",
            ),
            elsewhere=_USE_WSL,
        ),
        binutils="riscv64-unknown-elf-",
    ),
    "zig-rv32imc": Sysroot("rv32imc", RV32IMC),
    "zig-cortex-m0": Sysroot("cortex-m0", CORTEX_M0),
    "zig-cortex-m4f": Sysroot("cortex-m4f", CORTEX_M4F),
}
FLASHERS = {
    "esptool": Flasher(
        tools=(Package("esptool"),),
        parts={"boot": "boot.bin", "weights": "weights.bin", "constants": "constants.bin"},
        pack="build_rules.platforms.espressif.image:make_image",
        write="build_rules.platforms.espressif.esptool:write",
        as_written="build_rules.platforms.devices.image:Image.flash_contents",
        virtual_chip="build_rules.platforms.espressif.virtual_chip:loader_for",
        chip_keys=("crystal_mhz", "boot_offset", "flash_mode", "flash_mhz"),
    ),
    "kflash": Flasher(
        tools=(Package("kflash"),),
        parts={"package": "firmware.kfpkg"},
        pack="build_rules.platforms.k210.image:make_image",
        write="build_rules.platforms.k210.kflash:write",
        as_written="build_rules.platforms.k210.kflash:as_written",
        virtual_chip="build_rules.platforms.k210.virtual_chip:loader_for",
        chip_keys=("boot_offset", "flash_mode"),
    ),
    "drive": Flasher(
        tools=(),
        parts={},
        pack="build_rules.platforms.cortex_m.image:make_image",
        write="build_rules.platforms.cortex_m.drive:write",
        as_written="build_rules.platforms.devices.image:Image.flash_contents",
        virtual_chip="build_rules.platforms.cortex_m.virtual_drive:page_of",
        chip_keys=("mbed_id",),
        virtual_port="build_rules.platforms.cortex_m.virtual_drive:serve",
    ),
    "uf2": Flasher(
        tools=(),
        parts={"blocks": "firmware.uf2"},
        pack="build_rules.platforms.cortex_m.uf2.image:make_image",
        write="build_rules.platforms.cortex_m.uf2.bootloader:write",
        as_written="build_rules.platforms.devices.image:Image.flash_contents",
        virtual_chip="build_rules.platforms.cortex_m.uf2.virtual_bootloader:Bootloader",
        chip_keys=("uf2_family", "uf2_board_id"),
        virtual_port="build_rules.platforms.cortex_m.uf2.virtual_bootloader:Bootloader.serve",
    ),
    "mps3": Flasher(
        tools=(),
        parts={},
        pack="build_rules.platforms.cortex_m.image:make_image",
        write="build_rules.platforms.cortex_m.mps3.card:write",
        as_written="build_rules.platforms.devices.image:Image.flash_contents",
        virtual_chip="build_rules.platforms.cortex_m.mps3.virtual_card:files_of",
        virtual_port="build_rules.platforms.cortex_m.mps3.virtual_card:serve",
    ),
}
EXTRA_RAM = "extra_ram"  # The name of the region that an emulator adds.
_UNUSED_BY_ESPRESSIF = range(0x48000000, 0x50000000)
_EXTERNAL_RAM_OF_CORTEX_M = range(0x60000000, 0x68000000)
_QEMU_XTENSA = Program("qemu-system-xtensa", packages=("qemu-system-misc",), elsewhere=_USE_WSL)
_S3 = Path(__file__).with_name("espressif") / "s3"
S3_STAND_IN = GuestCode(
    "esp32s3-stand-in",
    _LX106,
    make="build_rules.platforms.espressif.s3.stand_in:make",
    recipe=(_S3 / "stand_in.py", _S3 / "instructions.py", *sorted((_S3 / "c").iterdir())),
)
EMULATORS = {
    "qemu-esp32": Emulator(
        tools=(_QEMU_XTENSA,),
        boot="build_rules.platforms.espressif.emulator:boot",
        processor="build_rules.platforms.timing.processors:ESP32",
        meter=(QemuMeter(),),
        extra_ram=_UNUSED_BY_ESPRESSIF,
    ),
    "qemu-esp32s3": Emulator(
        tools=(_QEMU_XTENSA, S3_STAND_IN),
        boot="build_rules.platforms.espressif.s3.emulator:boot",
        processor="build_rules.platforms.espressif.s3.processor:ESP32_S3",
        meter=(QemuMeter(),),
        extra_ram=_UNUSED_BY_ESPRESSIF,
    ),
    "qemu-k210": Emulator(
        tools=(Program("qemu-system-riscv64", packages=("qemu-system-misc",), elsewhere=_USE_WSL),),
        boot="build_rules.platforms.k210.emulator:boot",
        processor="build_rules.platforms.timing.processors:K210",
        meter=(QemuMeter(),),
    ),
    "qemu-mps3-an547": Emulator(
        tools=(Program("qemu-system-arm", packages=("qemu-system-arm",), elsewhere=_USE_WSL),),
        boot="build_rules.platforms.cortex_m.mps3.emulator:boot",
        processor="build_rules.platforms.timing.processors:CORTEX_M55",
        meter=(QemuMeter(),),
        extra_ram=range(0x70000000, 0x78000000),  # Some of the board's DDR, at its Secure address.
    ),
    "unicorn-esp32c3": Emulator(
        tools=(InstructionCounter(),),
        boot="build_rules.platforms.espressif.c3.emulator:boot",
        processor="build_rules.platforms.timing.processors:ESP32_C3",
        extra_ram=_UNUSED_BY_ESPRESSIF,
    ),
    "unicorn-stm32f4": Emulator(
        tools=(InstructionCounter(),),
        boot="build_rules.platforms.cortex_m.stm32f4:boot",
        processor="build_rules.platforms.timing.processors:STM32F4",
        extra_ram=_EXTERNAL_RAM_OF_CORTEX_M,
    ),
    "unicorn-rp2040": Emulator(
        tools=(InstructionCounter(),),
        boot="build_rules.platforms.cortex_m.rp2040:boot",
        processor="build_rules.platforms.timing.processors:RP2040",
        extra_ram=_EXTERNAL_RAM_OF_CORTEX_M,
    ),
    # The cores alone, for a chip whose peripherals have no model.
    "unicorn-cortex-m0": Emulator(
        tools=(InstructionCounter(),),
        boot="build_rules.platforms.cortex_m.emulator:boot_m0",
        processor="build_rules.platforms.timing.processors:CORTEX_M0_PLUS",
        extra_ram=_EXTERNAL_RAM_OF_CORTEX_M,
    ),
    "unicorn-cortex-m4": Emulator(
        tools=(InstructionCounter(),),
        boot="build_rules.platforms.cortex_m.emulator:boot",
        processor="build_rules.platforms.timing.processors:CORTEX_M4",
        extra_ram=_EXTERNAL_RAM_OF_CORTEX_M,
    ),
}

# For Linux boards: the emulator, and the libraries that it loads when the target has no sysroot.
QEMU_USER = Program("qemu-aarch64", packages=("qemu-user",), elsewhere="work in WSL or a container, or give --port")
QEMU_LIBRARIES = tuple(
    SharedLibrary(f"/usr/aarch64-linux-gnu/lib/{name}", (package,), elsewhere="set `sysroot` in the target's file")
    for name, package in (("libc.so.6", "libc6-arm64-cross"), ("libstdc++.so.6", "libstdc++6-arm64-cross"))
)
SSH = Program("ssh", packages=("openssh-client",), elsewhere="install OpenSSH's client", version_flag="-V")


def look_up(kind: str, name: str, table: Mapping[str, Entry]) -> Entry:
    if name not in table:
        raise EdgeError(unknown(kind, name, table), where="board.toml")
    return table[name]


def toolchain(name: str) -> Toolchain | Sysroot:
    return look_up("toolchain", name, TOOLCHAINS)


def build_tools(board: Board) -> tuple[Program | BuiltTool, ...]:
    tools = toolchain(board.toolchain)
    return (tools.gcc if isinstance(tools, Toolchain) else tools,)


def flasher(board: Board) -> Flasher:
    found = look_up("flasher", board.flasher, FLASHERS)
    if missing := [f"`{key}`" for key in found.chip_keys if getattr(board.chip, key) is None]:
        what = f"the flasher {board.flasher} needs {' and '.join(missing)} under [chip]"
        raise EdgeError(what, where="board.toml", fix="copy what is missing from the shipped board with that chip")
    return found


def emulator(board: Board) -> Emulator:
    return look_up("emulator", board.emulator, EMULATORS)

"""Builds firmware round hand-written models by calling the real actions, with no engine and no model compiler."""

import contextlib
import functools
import itertools
import random
import re
import struct
import textwrap
import time
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import msgspec

from build_rules.base import dotted
from build_rules.base.outline import LayerOutline, OutlinedCode
from build_rules.base.signature import SelfTest, Tensor
from build_rules.platforms import catalog
from build_rules.platforms.devices import bench
from build_rules.platforms.devices.connection import open_device
from build_rules.platforms.devices.image import Image
from build_rules.platforms.toolchain import compile as compiling
from build_rules.platforms.toolchain.link import link
from build_rules.project.board import Hardware
from build_rules.project.firmware import SHIPPED
from build_rules.project.targets import load_board

BOARD = load_board("esp32")
FLASH_SIZE = 4 << 20
MIX, SPIN, RETURN, POKE, HANG, DESCEND, STRAY = range(7)
_LAST_LINE = re.compile(rb"edge: (exit|fault).*\n")


def order(what, number=0):
    """A Probe's first input."""
    return struct.pack("<II", what, number % 2**32)


@dataclass(frozen=True)
class Probe:
    """A model that XORs its second input with its weights, from an offset, and counts its runs.

    Other orders make it spin for two instructions a turn, return an error, store to an address, hang, use so many
    bytes of stack, or change the byte at an offset from its arena.
    """

    name: str = "probe"
    size: int = 300
    weight_bytes: int = 70_000
    seed: int = 0
    dtype: str = "uint8"  # What output 0 is said to hold.
    computed: bytes | None = None  # Output 0 in the self-test,
    expected: bytes | None = None  # and what the reference is said to have given.
    test: SelfTest = field(default_factory=lambda: SelfTest((0, 0), "made up", classifier=False))

    @functools.cached_property
    def weights(self):
        return random.Random(self.seed).randbytes(self.weight_bytes)

    def mix(self, data, offset=0):
        return bytes(a ^ b for a, b in zip(data, self.weights[offset:], strict=False))

    def write(self, codegen, selftest):
        name = self.name
        template = jinja2.Template(Path(__file__).with_name("probe.c.j2").read_text())
        elements = self.size // Tensor("", self.dtype, ()).bytes
        inputs = (Tensor("order", "int32", (2,)), Tensor("data", "uint8", (self.size,)))
        outputs = (Tensor("data", self.dtype, (elements,)), Tensor("runs", "int32", (1,)))
        layers = (LayerOutline("", "", "", (), (), 0, 0),) * 2
        code = OutlinedCode(name, inputs, outputs, self.size, self.weight_bytes, layers)
        computed = self.computed or bytes(self.size)
        declarations = f"void *{name}_input(int); const void *{name}_output(int); int {name}_run(void);"
        write_files(
            codegen,
            {
                f"{name}.h": f"{declarations} void {name}_reset(void);\n",
                f"{name}.c": template.render(prefix=name, size=self.size),
                f"{name}_weights.S": f"""
                    .section .rodata.edge_weights.{name}, "a"
                    .global {name}_weights
                    {name}_weights: .incbin "{name}_weights.bin"
                    """,
                f"{name}_weights.bin": self.weights,
                f"{name}.json": msgspec.json.encode(code),
            },
        )
        write_files(
            selftest,
            {
                "selftest.json": msgspec.json.encode(self.test),
                "input_0.bin": order(MIX),
                "input_1.bin": self.mix(computed),
                "output_0.bin": self.expected or computed,
                "output_1.bin": struct.pack("<I", 1),
            },
        )


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        (folder / name).write_bytes(data)


@dataclass
class Firmware:
    folder: Path
    hardware: Hardware
    warnings: tuple[str, ...]

    @property
    def elf(self):
        return self.folder / "firmware.elf"

    def pack(self, fits=True):
        (self.folder / "memory.json").write_bytes(msgspec.json.encode({"ok": fits}))
        flasher = catalog.flasher(self.hardware.board)
        names = {"memory": "memory.json", "elf": "firmware.elf", **flasher.files}
        with contextlib.chdir(self.folder):
            paths = {role: Path(name) for role, name in names.items()}
            dotted.load(flasher.pack)(**paths, board=self.hardware.board, flash_size=self.hardware.flash_size)

    @functools.cached_property
    def files(self):
        self.pack()
        return [self.folder / "image.json", self.elf]

    @property
    def image(self):
        return Image.among(self.files)

    def device(self, port=None, say=print, **options):
        return open_device(self.hardware, self.files, port, say, **options)

    def boot(self, flash=None, exact_uart=False):
        board = self.hardware.board
        return bench.boot(flash or self.image.flash_contents(), board, exact_uart=exact_uart)

    def run(self, typed=b"", **options):
        """What an app prints after the banner, up to the line that says how it ended."""
        with self.boot(**options) as emulator:
            emulator.write(typed)
            return read_until(emulator, _LAST_LINE.search).partition(b"\n")[2].decode().replace("\r\n", "\n")


def read_until(link, is_whole):
    data, deadline = b"", time.monotonic() + 300
    while not is_whole(data):
        assert time.monotonic() < deadline, data
        data += link.read(1)
    return data


class Workshop:
    def __init__(self, folder, board_name):
        self.board = load_board(board_name)
        self._board_folder = SHIPPED / "boards" / board_name
        self._tools = {"toolchain": self.board.toolchain, "flags": self.board.flags}
        self._folder = folder
        self._numbers = itertools.count()
        self._runtimes = {}

    def runtime(self, cpu_mhz=None, baud=115_200, flash=None):
        cpu_mhz = cpu_mhz or self.board.cpu_mhz[0]
        objects = self._folder / "-".join(map(str, ("runtime", cpu_mhz, baud, *(flash or ())))) / "objects" / "runtime"
        if objects not in self._runtimes:
            settings = {"uart": self.board.uart, "cpu_mhz": cpu_mhz, "baud": baud, "file": "targets/t.toml"}
            self._runtimes[objects] = compiling.compile_runtime(
                runtime=SHIPPED / "runtime",
                board=self._board_folder,
                shared=[SHIPPED / "shared" / name for name in self.board.shared],
                objects=objects,
                flash=flash,
                **self._tools,
                **settings,
            )
        assert self._runtimes[objects].warnings == ()
        return objects

    @functools.cached_property
    def standard(self):
        """The built-in app with a plain Probe."""
        return self.build()

    def app(self, source, name="main.c", **options):
        return self.build(files={f"app/{name}": source}, **options)

    def build(
        self, models=None, files=None, include=(), heap=0, stack=8192, arena=None, flash_size=FLASH_SIZE, **clocks
    ):
        """Link the built-in app, or the one that `files` has under app/."""
        models = models or [Probe()]
        arena = arena or self.board.placement.stack
        folder = self._folder / str(next(self._numbers))
        write_files(folder, files or {".keep": ""})
        codegen, objects, runtime = Path("codegen"), Path("objects"), SHIPPED / "runtime"
        with contextlib.chdir(folder):
            for model in models:
                model.write(codegen, Path("selftest", model.name))
                own = [codegen / f"{model.name}{end}" for end in (".c", "_weights.S")]
                compiling.compile_model(files=own, objects=objects, model_flags=self.board.model_flags, **self._tools)
            common = {"runtime": runtime, "objects": objects, **self._tools}
            common["headers"] = [codegen / f"{model.name}.h" for model in models]
            if files:
                compiled = compiling.compile_app(app=Path("app"), include=list(map(Path, include)), **common)
            else:
                compiled = compiling.compile_builtin_app(
                    app=SHIPPED / "apps" / "builtin",
                    descriptions=[codegen / f"{model.name}.json" for model in models],
                    selftests=[Path("selftest", model.name) for model in models],
                    **common,
                )
                assert compiled.warnings == ()
            linked = link(
                objects=[self.runtime(**clocks), objects],
                runtime=runtime,
                template=self._board_folder / "firmware.ld.j2",
                elf=Path("firmware.elf"),
                map_file=Path("firmware.map"),
                script=Path("firmware.ld"),
                regions=self.board.regions_with(flash_size),
                placement=msgspec.structs.replace(self.board.placement, arena=arena),
                heap=heap,
                stack=stack,
                remark="",
                **self._tools,
            )
        baud = clocks.get("baud", self.board.baud)
        hardware = Hardware(self.board, baud, flash_size, "targets/t.toml", str(folder / "virtual-flash.bin"))
        return Firmware(folder, hardware, compiled.warnings + linked.warnings)


def shared_workshop(base, board_name="esp32"):
    """One workshop for all the folders of tests, so that the runtime is compiled once."""
    return _workshop_in(base / f"workshop-{board_name}", board_name)


_workshop_in = functools.cache(Workshop)  # A cache would tell a default argument from the same one given.

"""Where generated code runs: in a board's emulator, or on this machine under the sanitisers.

Each machine compiles models one by one, and links many of them with runner.c.j2 into one program.
"""

import contextlib
import functools
import json
import random
import re
import shlex
import subprocess
import typing
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import jinja2
import msgspec
import numpy as np

from build_rules.backends.tvm import codegen, models
from build_rules.backends.tvm.llvm import codegen as llvm_codegen
from build_rules.base import dotted
from build_rules.base.signature import ModelCode
from build_rules.compiler.isa import ISAS
from build_rules.platforms import catalog
from build_rules.platforms.devices import bench
from build_rules.platforms.devices.image import Image
from build_rules.platforms.linux import compiler as linux_compiler
from build_rules.platforms.linux.launcher import under_qemu
from build_rules.platforms.toolchain import elf_file, gcc
from build_rules.platforms.toolchain.link import link
from build_rules.project.board import Board
from build_rules.project.firmware import SHIPPED, board_names
from build_rules.project.schema import Preference
from build_rules.project.targets import load_board
from build_rules.tools import zig
from tests.compiler.host import STRICT, run_tool
from tests.compiler.plans import PLANS, planned
from tests.compiler.random_graphs.draft import RUNS
from tests.firmware.workshop import read_until, shared_workshop

PREFERENCES = typing.get_args(Preference)
_SANITISERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


@dataclass(frozen=True)
class Generated:
    """The C of one graph, for one instruction set and one `prefer`."""

    prefix: str
    folder: Path
    code: ModelCode
    weights: bytes
    samples: bytes

    @property
    def source(self):
        return self.folder / f"{self.prefix}.c"

    def outputs(self, lines):
        """Each output with its value in each run, from what the runner printed for the runs."""
        columns = zip(self.code.outputs, zip(*map(str.split, lines), strict=True), strict=True)
        return [np.frombuffer(bytes.fromhex("".join(runs)), y.dtype).reshape(RUNS, *y.shape) for y, runs in columns]


def _generate(graph, base, action, plan, **options):
    """Run the action of `codegen:T` on the graph that the front end has read, unless another machine has done so."""
    prefix = "_".join([f"graph{graph.seed}", plan, *options.values()]).replace("-", "_")
    folder = base / "models" / prefix
    if not (folder / f"{prefix}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with mock.patch.object(models, "load_graph", return_value=graph.imported), planned(plan, graph.seed):
            action(models={prefix: graph.save(folder)}, folder=folder, **options)
    code = msgspec.json.decode((folder / f"{prefix}.json").read_bytes(), type=ModelCode)
    samples = b"".join(x[run].tobytes() for run in range(RUNS) for x in graph.samples)
    return Generated(prefix, folder, code, (folder / f"{prefix}_weights.bin").read_bytes(), samples)


def _write_runner(folder, batch, on_chip):
    jinja = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    jinja.filters["literal"] = lambda data: '"' + "".join(f"\\{byte:o}" for byte in data) + '"'
    template = jinja.from_string(Path(__file__).with_name("runner.c.j2").read_text())
    (folder / "runner.c").write_text(template.render(models=batch, on_chip=on_chip, runs=RUNS))
    return folder / "runner.c"


def _printed_by(command, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, **streams, **options, text=True, timeout=300, check=False).stdout


class Sanitisers:
    """The portable C of any instruction set, as an executable of this machine with ASan and UBSan."""

    name, preferences, plans = "sanitisers", PREFERENCES, PLANS

    def isa_for(self, seed):
        return random.Random(seed).choice(sorted(ISAS))

    def build(self, graph, prefer, plan, base):
        model = _generate(graph, base, codegen.generate, plan, isa=self.isa_for(graph.seed), prefer=prefer)
        return self.compile(model)

    def compile(self, model):
        # ASan does not guard a variable that has a section of its own.
        flags = [*STRICT, *_SANITISERS, "-g1", "-ffp-contract=off", f"-D{model.prefix.upper()}_ARENA_PLACE="]
        run_tool("cc", *flags, "-c", model.source, "-o", "host.o", cwd=model.folder)
        return model

    def run(self, batch, folder, base):
        files = [argument for model in batch for argument in (f"-I{model.folder}", model.folder / "host.o")]
        run_tool("cc", *_SANITISERS, _write_runner(folder, batch, False), *files, "-lm", "-o", "runner", cwd=folder)
        # Nothing here allocates, and the leak checker cannot work in every container.
        return _printed_by([folder / "runner"], env={"ASAN_OPTIONS": "detect_leaks=0"})


class Chip:
    """A shipped board in its emulator, with the board's own compiler and flags."""

    preferences, plans = PREFERENCES, PLANS

    def __init__(self, name, board):
        self.name, self.board = name, board
        self._tools = self.board.toolchain, self.board.flags

    def isa_for(self, seed):
        return self.board.isa

    def build(self, graph, prefer, plan, base):
        model = _generate(graph, base, codegen.generate, plan, isa=self.board.isa, prefer=prefer)
        flags = [*shlex.split(self.board.model_flags), f"-D{model.prefix.upper()}_ARENA_PLACE=__attribute__((weak))"]
        warnings = gcc.compile_file(*self._tools, model.source, model.folder / self.name / "model.o", flags)
        assert not warnings, warnings
        return model

    def run(self, batch, folder, base):
        board, flash_size, runtime = self.board, self.board.flash_sizes[0], SHIPPED / "runtime"
        regions, flasher = board.regions_with(flash_size), catalog.flasher(board)
        objects = [shared_workshop(base, self.name).runtime(board.cpu_mhz[0], board.baud)]
        objects += [folder / "objects", *(model.folder / self.name for model in batch)]
        with contextlib.chdir(folder):
            headers = gcc.search("-iquote", [runtime, *(model.folder for model in batch)])
            gcc.compile_file(
                *self._tools, _write_runner(folder, batch, True), folder / "objects/runner.o", ["-O1", *headers]
            )
            elf, memory = Path("firmware.elf"), Path("memory.json")
            link(
                objects=objects,
                runtime=runtime,
                template=SHIPPED / "boards" / self.name / "firmware.ld.j2",
                elf=elf,
                map_file=Path("firmware.map"),
                script=Path("firmware.ld"),
                toolchain=board.toolchain,
                flags=board.flags,
                regions=regions,
                placement=board.placement,
                heap=0,
                stack=8192,
                remark="",
            )
            for section in elf_file.sections(elf):
                fits = any(0 <= section.address - x.origin <= x.length - section.size for x in regions)
                assert fits, f"the section {section.name} does not fit the chip"
            memory.write_text(json.dumps({"ok": True}))
            files = {role: Path(name) for role, name in flasher.files.items()}
            dotted.load(flasher.pack)(elf=elf, memory=memory, **files, board=board, flash_size=flash_size)
        image = Image.among([folder / files["manifest"], folder / elf])
        with bench.boot(bench.as_written(image, board), board) as emulator:
            return read_until(emulator, re.compile(rb"edge: (exit|fault).*\n").search).decode(errors="replace")


class Linux:
    """A shipped Linux board under qemu-user. Its float kernels come from LLVM, and all its kernels use threads."""

    preferences, plans = PREFERENCES[:1], PLANS[:1]  # Its targets have no such keys.

    def __init__(self, name, board):
        self.name, self._platform = name, board.linux

    def isa_for(self, seed):
        return self._platform.arch

    def build(self, graph, prefer, plan, base):
        model = _generate(graph, base, llvm_codegen.generate, plan, arch=self._platform.arch, cpu=self._platform.cpu)
        return self.compile(model)

    def compile(self, model):
        self._compile(model.source, [])
        return model

    def _compile(self, source, headers):
        made = source.with_suffix(".o")
        includes = [f"-I{folder}" for folder in (SHIPPED / "linux" / "runtime", *headers)]
        self._cc(f"-mcpu={self._platform.cpu.replace('-', '_')}", "-g0", *includes, "-c", source, "-o", made)
        return made

    def _cc(self, *arguments):
        status, printed = zig.run(["cc", *linux_compiler.target_flags(self._platform), "-O2", *arguments])
        assert (status, printed) == (0, ""), printed

    def run(self, batch, folder, base):
        objects = [self._compile(_write_runner(folder, batch, False), [model.folder for model in batch])]
        objects += [file for model in batch for file in model.folder.glob(f"{model.prefix}*.o")]
        if threads := [file for model in batch for file in model.folder.glob("edge_*.c")]:
            objects.append(self._compile(threads[0], []))
        self._cc("-s", *objects, "-o", folder / "runner")
        with under_qemu(folder, self._platform) as qemu:
            return _printed_by(qemu.command(["runner"]))


@functools.cache
def machines():
    """By name: the sanitisers, each shipped microcontroller, and each emulated Linux board whose default is `tvm`."""
    found = {Sanitisers.name: Sanitisers()}
    for name in board_names():
        if isinstance(board := load_board(name), Board):
            found[name] = Chip(name, board)
        elif board.backends[0] == "tvm" and board.emulator == "qemu-user":
            found[name] = Linux(name, board)
    return found

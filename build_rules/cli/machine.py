"""`doit-edge setup` and `doit-edge doctor`: install and check the tools that boards need."""

import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.cli.boards import board_named
from build_rules.engine.store import cache_folder
from build_rules.platforms import catalog
from build_rules.platforms.devices import usb
from build_rules.project.backends import BACKENDS
from build_rules.project.board import Board
from build_rules.project.firmware import board_names
from build_rules.project.linux import LinuxBoard
from build_rules.project.targets import load_board
from build_rules.rules.codegen import rule_of
from build_rules.rules.linux_run import emulator_tools
from build_rules.tools import apt, environments, zig
from build_rules.tools.built_tools import BuiltTool
from build_rules.tools.programs import Package, Program

_PACKAGES = ("doit", "apache-tvm", "onnx", "onnxruntime")

Finding = tuple[str, str]  # What was found, and the fix if it needs one.


def _tools_of(boards: Sequence[str]) -> list[Program | BuiltTool]:
    programs: list[Program | BuiltTool] = []
    for name in boards:
        board = load_board(name)
        if isinstance(board, Board):
            programs += [*catalog.build_tools(board), *catalog.emulator(board).tools, *catalog.emulator(board).meter]
        else:
            programs += emulator_tools(board.emulator)
            programs += [driver for each in board.backends if each in BACKENDS for driver in rule_of(each).stand_in]
            programs.append(catalog.SSH)
    return list(dict.fromkeys(programs))


def setup(boards: Sequence[str]) -> None:
    boards = [board_named(name, board_names()) for name in boards]
    tools = _tools_of(boards or board_names())
    programs = [tool for tool in tools if isinstance(tool, Program)]
    missing = [program for program in programs if program.missing()]
    if missing and apt.available():
        apt.install(list(dict.fromkeys(package for program in missing for package in program.packages)))
    for program in programs:
        if program.missing():
            raise EdgeError(f"{program.name} is not installed", fix=program.advice())
        print(program.version())
    for tool in tools:
        if boards and isinstance(tool, BuiltTool):  # With no board named, these are built on first use.
            print(f"{tool.name} in {tool.path()}")
    if any(isinstance(load_board(name), LinuxBoard) for name in boards):
        print(f"zig in {zig.ZIG.prepare(Path(os.devnull), print)[0]}")


def doctor() -> None:
    findings = [*_python(), *_tools(), *_environments(), _cache(), *_ports()]
    for text, fix in findings:
        print(f"FAULT {text}\n      fix: {fix}" if fix else f"ok    {text}")
    if faults := sum(bool(fix) for _, fix in findings):
        raise EdgeError(f"{faults} of {len(findings)} checks failed")


def _python() -> Iterator[Finding]:
    yield f"Python {platform.python_version()} at {sys.executable}", ""
    for name in (*_PACKAGES, *(package.name for flasher in catalog.FLASHERS.values() for package in flasher.tools)):
        version = Package(name).version()
        yield f"{name} {version or 'is not installed'}", "" if version else "install doit-edge again"
    micro = Package("tflite-micro").version()
    yield f"tflite-micro {micro}" if micro else "no tflite-micro: `verify` compares with LiteRT, within a tolerance", ""


def _tools() -> Iterator[Finding]:
    for program in _tools_of(board_names()):
        if isinstance(program, BuiltTool):
            yield f"{program.name}: {'installed' if program.installed() else 'will be compiled on first use'}", ""
        elif program.missing():
            yield f"{program.name} is not installed, or parts of it are missing", program.advice()
        else:
            yield program.version(), ""


def _environments() -> Iterator[Finding]:
    for environment in (*vars(environments).values(), zig.ENVIRONMENT):
        if isinstance(environment, environments.Environment):
            state = "installed" if environment.installed() else f"will be installed on first use ({environment.size})"
            yield f"{environment.name} environment: {state}", ""


def _cache() -> Finding:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"cannot write to the store in {folder}: {error.strerror}", "point DOIT_EDGE_CACHE at another folder"
    return f"store in {folder}", ""


def _ports() -> Iterator[Finding]:
    ports = usb.serial_ports()
    if not ports:
        yield "no USB serial port; `--port virtual` needs none", ""
    for port in ports:
        if os.name == "posix" and not os.access(port.device, os.R_OK | os.W_OK):
            yield f"no permission for {port.device}", "run `sudo usermod -aG dialout $USER`, and log in again"
        else:
            yield f"{port.device}: {port.description}", ""

"""Reads the command line."""

import argparse
import importlib.metadata
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from build_rules.base.errors import EdgeError, as_edge_error
from build_rules.cli import boards, cache, init, inspection, machine, memory
from build_rules.deliver.release import commands as releases


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(importlib.metadata.version("doit-edge"))
        parser.exit()


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="doit-edge", description="From a trained model to verified firmware.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("init", help="start a project")
    command.add_argument("folder", type=Path, metavar="DIR")
    command.add_argument("--board", default="esp32", help="the board, which also names the target (default: esp32)")
    command.add_argument("--model", type=Path, metavar="FILE", help="your model (default: a digit classifier)")
    command.add_argument("--kind", choices=init.KINDS, help="what feeds your model (default: by its shape)")
    command.set_defaults(run=init.start_project)

    command = commands.add_parser("copy-board", help="copy a board that ships with doit-edge into the project")
    command.add_argument("board", metavar="BOARD")
    command.add_argument("name", nargs="?", metavar="NAME", help="default: BOARD, so that the copy replaces it")
    command.set_defaults(run=boards.copy_board)

    command = commands.add_parser("setup", help="install the compilers and emulators that boards need")
    command.add_argument("boards", nargs="*", metavar="BOARD", help="default: every board")
    command.set_defaults(run=machine.setup)

    command = commands.add_parser("doctor", help="check the tools, the cache and the serial ports")
    command.set_defaults(run=machine.doctor)

    command = commands.add_parser("inspect", help="describe a model, and try it on each board")
    command.add_argument("model", type=Path, metavar="MODEL", help="a model's file, or its TOML file")
    command.set_defaults(run=inspection.inspect)

    command = commands.add_parser("lock", help="record the versions of the project's tools, in a file to commit")
    command.add_argument("--add", action="store_true", help="allow this machine's tools beside those already locked")
    command.set_defaults(run=releases.write_lock)

    command = commands.add_parser("check-release", help="check the hashes of a release")
    command.add_argument("folder", type=Path, metavar="DIR", help="dist/TARGET, or an unpacked archive")
    command.add_argument("--rebuild", action="store_true", help="also build it again from the project, and compare")
    command.set_defaults(run=releases.check_release)

    memory.add_arguments(commands.add_parser("memory", help="show and check the memory use of any firmware"))
    cache.add_arguments(commands.add_parser("cache", help="measure, verify or trim the local store"))
    return parser


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # On Windows, a pipe's encoding cannot show most characters.
    arguments = vars(command_line().parse_args(words))
    try:
        arguments.pop("run")(**arguments)
    except (EdgeError, OSError) as error:
        sys.stdout.flush()
        print(as_edge_error(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0

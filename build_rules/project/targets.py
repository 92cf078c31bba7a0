"""Reads a file of `targets/`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.project.backends import backend_named
from build_rules.project.board import Board
from build_rules.project.document import Document
from build_rules.project.firmware import board_names, firmware_folder
from build_rules.project.linux import LinuxBoard, LinuxTarget
from build_rules.project.linux_targets import load_linux_target
from build_rules.project.model import Model
from build_rules.project.schema import LinuxTargetFile, TargetFile
from build_rules.project.sdks import SDKS, owns_layout
from build_rules.project.sizes import parse_size, show_size
from build_rules.project.spelling import look_alike
from build_rules.project.target import Memory, Target
from build_rules.project.target_models import check_precision, common_fields

# Each key of a target, with the key of board.toml that lists its values.
_FLASH_KEYS = {"flash_mode": "flash_modes", "flash_mhz": "flash_mhz"}
_SMALLEST_STACK = 1024
_LARGEST_RESERVE = 1 << 28  # With a larger heap or stack, addresses wrap and the linker's figures are wrong.


def load_board(name: str) -> Board | LinuxBoard:
    return read_board(firmware_folder(f"boards/{name}") / "board.toml")


def read_board(file: Path) -> Board | LinuxBoard:
    document = Document(file)
    return document.convert(LinuxBoard) if "linux" in document.data else document.convert(Board)


def load_target(document: Document, models: Mapping[str, Model | EdgeError]) -> Target | LinuxTarget:
    if not isinstance(board_name := document.data.get("board"), str):
        board_name = document.convert(TargetFile).board  # This raises the schema's error.
    board_name = document.choose(("board",), "board", board_name, board_names())
    board = load_board(board_name)
    if document.data.get("include") and "app" not in document.data:
        raise document.error(("include",), "`include` is for an app of your own", "set `app`, or remove `include`")
    _refuse_foreign_keys(document, board_name, board)
    if isinstance(board, LinuxBoard):
        return load_linux_target(document, board_name, board, models)
    return _microcontroller_target(document, board_name, board, models)


def _refuse_foreign_keys(document: Document, name: str, board: Board | LinuxBoard) -> None:
    is_linux = isinstance(board, LinuxBoard)
    own, other = (LinuxTargetFile, TargetFile) if is_linux else (TargetFile, LinuxTargetFile)
    why = f"microcontrollers, and {name} runs Linux" if is_linux else f"Linux boards, and {name} is a microcontroller"
    for key in document.data:
        if key in other.__struct_fields__ and key not in own.__struct_fields__:
            raise document.error((key,), f"`{key}` is for {why}", f"remove `{key}`")


def _microcontroller_target(
    document: Document, board_name: str, board: Board, models: Mapping[str, Model | EdgeError]
) -> Target:
    file = replace(document.convert(TargetFile), board=board_name)
    file = replace(file, sdk=_sdk(document, file, board), preset=_preset(document, file, board))
    file = replace(file, **{key: _flash_setting(document, file, board, key) for key in _FLASH_KEYS})
    _check_choices(document, file, board)
    flash_size = _flash_size(document, file, board)
    return Target(
        **common_fields(document, file, board.backend, models),
        board=_with_header(board, file),
        board_folder=firmware_folder(f"boards/{file.board}"),
        cpu_mhz=file.cpu_mhz or board.cpu_mhz[0],
        cpu_mhz_is_default=file.cpu_mhz is None,
        baud=file.baud or board.baud,
        flash_size=flash_size,
        preset=file.preset,
        cpu_convolutions=file.cpu_convolutions,
        prefer=file.prefer,
        partitions=document.optional(file.partitions, "partitions"),
        sdk=file.sdk,
        memory=_memory(document, file, board, flash_size),
        sdk_board=file.sdk_board,
        flash_mode=file.flash_mode,
        flash_mhz=file.flash_mhz,
        sets_up_flash=any(getattr(file, key) not in (None, getattr(board.chip, key)) for key in _FLASH_KEYS),
    )


def _flash_setting(document: Document, file: TargetFile, board: Board, key: str) -> str | int | None:
    choices: tuple[str | int, ...] = getattr(board, _FLASH_KEYS[key])
    value: str | int | None = getattr(file, key)
    if (value := value.lower() if isinstance(value, str) else value) in (None, getattr(board.chip, key), *choices):
        return value
    if choices:
        fix = f"choose from {', '.join(map(json.dumps, choices))}"
        raise document.error((key,), f"{file.board} has no {key} of {json.dumps(value)}", fix)
    what = f"the start-up code of {file.board} cannot set `{key}`: its board.toml lists no `{_FLASH_KEYS[key]}`"
    raise document.error((key,), what, f"remove `{key}`; or, if you copied an ESP board, copy it again")


def _with_header(board: Board, file: TargetFile) -> Board:
    """The ROM boots on two data lines, and the firmware turns on four (ESP-IDF 5.5.1, esptool_py/Kconfig.projbuild)."""
    chip, mode = board.chip, board.chip.flash_mode
    if file.flash_mode not in (None, mode):
        mode = "dout" if file.flash_mode == "dout" else "dio"
    return replace(board, chip=replace(chip, flash_mode=mode, flash_mhz=file.flash_mhz or chip.flash_mhz))


def _check_choices(document: Document, file: TargetFile, board: Board) -> None:
    backend = backend_named(board.backend, "microcontroller")
    if file.backend is not None:
        document.choose(("backend",), f"{file.board} backend", file.backend, [board.backend])
    if file.sdk_board is not None and not (file.sdk and SDKS[file.sdk].names_boards):
        takers = " or ".join(f'"{name}"' for name, sdk in SDKS.items() if sdk.names_boards)
        raise document.error(("sdk_board",), f"`sdk_board` is for sdk = {takers}", "remove `sdk_board`")
    if file.partitions is not None and not owns_layout(file.sdk):
        what = "only the image of ESP-IDF or Zephyr goes into a partition"
        raise document.error(("partitions",), what, "set `sdk`, or remove `partitions`")
    check_precision(document, file, board.backend, file.board)
    if not file.cpu_convolutions and not backend.has_cpu_fallback:
        raise document.error(("cpu_convolutions",), f"{file.board} has only its CPU", "remove `cpu_convolutions`")
    clocks = [mhz for mhz in board.cpu_mhz if not file.sdk or mhz >= SDKS[file.sdk].slowest_mhz]
    if file.cpu_mhz is not None and file.cpu_mhz not in clocks:
        with_sdk = f' with sdk = "{file.sdk}"' if file.cpu_mhz in board.cpu_mhz else ""
        fix = f"choose from {', '.join(map(str, clocks))}" if clocks else "remove `cpu_mhz`"
        raise document.error(("cpu_mhz",), f"{file.board} cannot run at {file.cpu_mhz} MHz{with_sdk}", fix)


def _preset(document: Document, file: TargetFile, board: Board) -> str | None:
    if file.preset is None:
        return None
    if not board.presets:
        raise document.error(("preset",), f"{file.board} has no presets", "remove `preset`")
    return document.choose(("preset",), "preset", file.preset, board.presets)


def _sdk(document: Document, file: TargetFile, board: Board) -> str | None:
    if file.sdk is None:
        return None
    if (name := look_alike(file.sdk, board.sdk_choices)) is None:
        fix = "remove `sdk`" + "".join(f', or choose "{sdk}"' for sdk in board.sdk_choices)
        raise document.error(("sdk",), f'{file.board} cannot be built with "{file.sdk}"', fix)
    if file.memory.heap:
        raise document.error(("memory", "heap"), "the SDK makes a heap of all the RAM that is left", "remove `heap`")
    return name


def _flash_size(document: Document, file: TargetFile, board: Board) -> int:
    if file.flash_size is None:
        return board.flash_sizes[0]
    size = parse_size(document, ("flash_size",), file.flash_size)
    if size not in board.flash_sizes:
        fix = "choose from " + ", ".join(f'"{show_size(each)}"' for each in sorted(board.flash_sizes))
        raise document.error(("flash_size",), f"{file.board} has no flash of {size:,} bytes", fix)
    return size


def _memory(document: Document, file: TargetFile, board: Board, flash_size: int) -> Memory:
    table = file.memory
    regions = {region.name: region for region in board.regions_with(flash_size)}
    arena = board.placement.arena
    if table.arena is not None:
        rams = [name for name, region in regions.items() if region.ram]
        if table.arena in regions and table.arena not in rams:
            raise document.error(("memory", "arena"), f"{table.arena} cannot hold an arena", f"use {' or '.join(rams)}")
        arena = document.choose(("memory", "arena"), "region", table.arena, rams)

    sizes = {key: parse_size(document, ("memory", key), getattr(table, key)) for key in ("heap", "stack")}
    for key, size in sizes.items():
        if size > _LARGEST_RESERVE:
            region = regions[getattr(board.placement, key)]
            raise document.error(("memory", key), f"{key} is {size:,} bytes, and {region.name} has {region.length:,}")
    if sizes["stack"] < _SMALLEST_STACK:
        what = f"a stack of {sizes['stack']} bytes is too small to start the firmware"
        raise document.error(("memory", "stack"), what, 'give at least "1K"; the default is "8K"')

    if table.arena_section is not None and not re.fullmatch(r"psram|\.[\w.]+", table.arena_section, re.ASCII):
        fix = 'write "psram", or a dot and then letters, digits, dots and underscores, as in ".ccmram"'
        raise document.error(("memory", "arena_section"), f'"{table.arena_section}" is not the name of a section', fix)

    if (octal := table.psram_mode == "octal") and not board.chip.octal_psram:
        raise document.error(("memory", "psram_mode"), f"the {board.chip.name} has no octal PSRAM", "remove this key")
    if octal and table.arena_section != "psram":
        raise document.error(("memory", "psram_mode"), "no arena is in PSRAM", 'set arena_section = "psram" too')

    budget, sdk_budget = {}, {}
    for name, limit in table.budget.items():
        keys = ("memory", "budget", name)
        if owns_layout(file.sdk):
            parse_size(document, keys, limit, whole=0)
            sdk_budget[name] = str(limit)
        else:
            region = regions[document.choose(keys, "region", name, regions)]
            if region.name in budget:
                raise document.error(keys, f"{region.name} has two budgets")
            budget[region.name] = parse_size(document, keys, limit, whole=region.length)
    max_arena = _max_arena(document, file, board)
    # An SDK has its own linker script, with no place for a second arena.
    second = board.placement.second_arena if table.arena is None and file.sdk is None else None
    return Memory(
        arena, sizes["heap"], sizes["stack"], budget, sdk_budget, table.arena_section, max_arena, second, octal
    )


def _max_arena(document: Document, file: TargetFile, board: Board) -> int | None:
    keys = ("memory", "max_arena")
    if file.memory.max_arena is None:
        return None
    if not backend_named(board.backend, "microcontroller").fits_arenas:
        what = f'backend "{board.backend}" has one memory plan for a model, so it cannot follow `max_arena`'
        raise document.error(keys, what, "remove `max_arena`; to fail above a size, set `budget`")
    return parse_size(document, keys, file.memory.max_arena)

"""Prints the instructions and sizes of the four int8 MLPerf Tiny models on each board, beside the peers'.

    .venv/bin/python benchmarks/mlperf_tiny.py [--board B]... [--prefer P] [--layers] [--fit FILE SIZE]... [FOLDER]

FOLDER holds the models' .tflite files; the default is `mlperf-tiny` in DOIT_EDGE_CORPUS. See README.md here.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

MODELS = {
    "kws": "kws_ref_model.tflite",
    "vww": "vww_96_int8.tflite",
    "ResNet": "pretrainedResnet_quant.tflite",
    "ad01": "ad01_int8.tflite",
}
# Millions of instructions for each model, in that order.
PEERS = {
    "esp32": {"ESP-NN": (32.5, 86.3, 115.6, 3.28)},
    "esp32c3": {"ESP-NN": (25.0, 64.1, 94.6, 2.45), "CMSIS-NN": (16.3, 48.6, 63.3, 1.47)},
    "esp32s3": {"ESP-NN": (3.83, 12.13, 13.78, 1.82)},
    "nucleo-f446re": {"CMSIS-NN": (7.22, 22.6, 28.5, 0.57)},
    "pico": {"CMSIS-NN": (23.2, 69.3, 96.7, 1.76)},
    "corstone-300": {"CMSIS-NN": (1.72, 6.13, 4.51, 0.061)},
}
MAX_ARENAS = {"vww": "32K", "ResNet": "24K"}
UNLIMITED = "64M"
# No setting turns that pass off. Each process of the build loads this as sitecustomize.py, which replaces its module.
KEEP_DEAD_FILTERS = """
import sys, types
name = "build_rules.compiler.passes.dead_filters"
sys.modules[name] = types.ModuleType(name)
sys.modules[name].remove_dead_filters = lambda graph, isa, prefer: graph
"""
DODO = "from build_rules import project_tasks\n\ntask_edge, DOIT_CONFIG = project_tasks()\n"
PRINT_ARENA = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 20).print_allocations()
"""

Row = dict[str, Any]


def tflite_micro_arena(model: Path) -> int:
    printed = subprocess.run([sys.executable, "-c", PRINT_ARENA, model], capture_output=True, text=True, check=True)
    return int(re.findall(r"Arena allocation total (\d+) bytes", printed.stdout + printed.stderr)[0])


def measure(model: Path, board: str, settings: str, *, keeps_dead: bool = False, fits: bool = True) -> Row:
    """The model's row of verify.json, and the times of a build with an empty store.

    A model that does not fit the chip cannot be built, but `verify` runs it in an emulator with more RAM.
    """
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for name in ("models", "targets", "site"):
            (project / name).mkdir()
        shutil.copy(model, project / "models/m.tflite")
        (project / "dodo.py").write_text(DODO)
        (project / "targets/t.toml").write_text(f'board = "{board}"\nmodels = ["m"]\n{settings}\n')
        environment = os.environ | {"DOIT_EDGE_CACHE": str(project / "store")}
        environment.pop("DOIT_EDGE_REMOTE_CACHE", None)
        if keeps_dead:
            (project / "site/sitecustomize.py").write_text(KEEP_DEAD_FILTERS)
            search = filter(None, [str(project / "site"), os.environ.get("PYTHONPATH")])
            environment["PYTHONPATH"] = os.pathsep.join(search)

        def doit(task: str) -> dict[str, float]:
            start, before = time.monotonic(), sum(os.times()[2:4])
            command = [sys.executable, "-m", "doit", "-r", "error-only", task]
            subprocess.run(command, cwd=project, env=environment, check=True, stdout=sys.stderr)
            return {"seconds": time.monotonic() - start, "cpu_seconds": sum(os.times()[2:4]) - before}

        times = doit("build:t") if fits else {}
        doit("verify:t")
        layers = json.loads((project / "build/t/codegen/m.json").read_text())["layers"]
        has_dead = any(layer["removed_macs"] for layer in layers)
        assert not (keeps_dead and has_dead), "the pass that removes dead filters has moved"
        return dict(
            json.loads((project / "build/t/verify.json").read_text())["models"]["m"], has_dead=has_dead, **times
        )


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in cells)} |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print(f"|---|{'--:|' * (len(titles) - 1)}")


def millions(row: Row) -> str:
    count = row["instructions"] / 1e6
    return f"{count:.{3 if count < 0.1 else 2}f} M"


def milliseconds(row: Row, settings: Row) -> str:
    """verify.json lists only the faster settings that gain something."""
    allowed = (
        each["microseconds"] for each in row["estimate"]["faster"] if each["settings"].items() <= settings.items()
    )
    return f"{min(allowed, default=row['estimated_microseconds']) / 1000:,.1f}"


def print_against_peers(files: dict[str, Path], boards: list[str], settings: str) -> dict[tuple[str, str], Row]:
    """The peers compute dead filters, so a model that has any gets a second row, for the same work as theirs."""
    arenas = {name: tflite_micro_arena(file) for name, file in files.items()}
    rows = {}
    for board in boards:
        peers = PEERS.get(board, {})
        sizes_titles = "Arena", "TFLite Micro's", "Weights", ".tflite", "Code"
        print_head(board, "Instructions", *peers, "Ratio", "Estimated ms", *sizes_titles)
        for at, (name, file) in enumerate(files.items()):
            variants = {name: measure(file, board, settings)}
            if variants[name]["has_dead"]:
                variants[f"{name}, every filter"] = measure(file, board, settings, keeps_dead=True)
            for title, row in variants.items():
                rows[board, title], theirs = row, [counts[at] for counts in peers.values()]
                ratio = f"{row['instructions'] / 1e6 / min(theirs):.2f}" if theirs else ""
                sizes = row["arena_bytes"], arenas[name], row["weight_bytes"], file.stat().st_size, row["code_bytes"]
                print_row(
                    title, millions(row), *(f"{count:g} M" for count in theirs), ratio, milliseconds(row, {}), *sizes
                )
    print("\nThe ratio is to the faster peer, and the time is at the default clock.")
    print("ESP-NN for the ESP32 was compiled with LLVM 22;")
    print("Espressif's own gcc would probably give it a somewhat lower count.")
    return rows


def print_times(rows: dict[tuple[str, str], Row]) -> None:
    boards, names = (list(dict.fromkeys(column)) for column in zip(*rows, strict=True))
    print_head("Estimated milliseconds", *names)
    for board in boards:
        models = [rows.get((board, name)) or rows[board, name.partition(",")[0]] for name in names]
        faster = max((row["estimate"]["faster"] for row in models), key=len)
        for settings in ({}, *(each["settings"] for each in faster)):
            title = ", ".join([board, *(f"`{key} = {json.dumps(value)}`" for key, value in settings.items())])
            print_row(title, *(milliseconds(row, settings) for row in models))

    print_head("Cold build", *MODELS)
    for board in boards:
        print_row(
            board, *("{seconds:.1f} s, {cpu_seconds:.1f} s of CPU".format(**rows[board, name]) for name in MODELS)
        )


def print_tight(limits: list[tuple[str, Path, str]]) -> None:
    titles = "Arena", "Instructions", "Arena, unlimited", "Instructions, unlimited", "More instructions", "More time"
    print_head("esp32", "`max_arena`", *titles)
    for name, file, limit in limits:
        tight, free = (
            measure(file, "esp32", f'[memory]\nmax_arena = "{size}"', fits=False) for size in (limit, UNLIMITED)
        )
        more = (f"{tight[key] / free[key] - 1:.1%}" for key in ("instructions", "estimated_microseconds"))
        print_row(name, limit, tight["arena_bytes"], millions(tight), free["arena_bytes"], millions(free), *more)


def main() -> None:
    corpus = Path(os.environ.get("DOIT_EDGE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=corpus / "mlperf-tiny")
    parser.add_argument("--board", action="append", help="measure only this board, which may be any microcontroller")
    parser.add_argument("--prefer", choices=("speed", "ram", "size"), default="speed")
    parser.add_argument("--layers", action="store_true", help="also print each layer's instructions")
    parser.add_argument(
        "--fit",
        nargs=2,
        action="append",
        default=[],
        metavar=("FILE", "SIZE"),
        help="also measure this .tflite file with this max_arena",
    )
    options = parser.parse_args()
    files = {name: options.folder / file for name, file in MODELS.items()}
    limits = [(name, files[name], limit) for name, limit in MAX_ARENAS.items()]
    limits += [(Path(file).stem, Path(file), limit) for file, limit in options.fit]
    if missing := [
        str(file) for file in (*files.values(), *(Path(file) for file, _ in options.fit)) if not file.is_file()
    ]:
        parser.error(f"there is no {', '.join(missing)}")

    settings = f'prefer = "{options.prefer}"'
    boards = options.board or list(PEERS)
    rows = print_against_peers(files, boards, settings)
    print_times(rows)
    if options.prefer == "speed" and "esp32" in boards:
        print_tight(limits)
    for (board, name), row in rows.items() if options.layers else ():
        print_head(f"{name} on {board}", "Multiply-accumulates", "Instructions")
        for layer in row["layers"]:
            print_row(layer["kind"], layer["macs"], layer["instructions"])


if __name__ == "__main__":
    main()

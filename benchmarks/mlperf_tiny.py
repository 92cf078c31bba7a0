"""Prints the instructions and sizes of the four int8 MLPerf Tiny models on the ESP32 and ESP32-C3, beside the peers'.

    .venv/bin/python benchmarks/mlperf_tiny.py [--prefer speed|ram|size] [--layers] [FOLDER]

FOLDER holds the models' .tflite files; the default is `mlperf-tiny` in DOIT_EDGE_CORPUS. See docs/benchmarks.md.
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
}
DODO = "from build_rules import project_tasks\n\ntask_edge, DOIT_CONFIG = project_tasks()\n"
PRINT_ARENA = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 20).print_allocations()
"""


def tflite_micro_arena(model: Path) -> int:
    printed = subprocess.run([sys.executable, "-c", PRINT_ARENA, model], capture_output=True, text=True, check=True)
    return int(re.findall(r"Arena allocation total (\d+) bytes", printed.stdout + printed.stderr)[0])


def measure(model: Path, board: str, prefer: str) -> dict[str, Any]:
    """The model's row of verify.json, and the times of a build with an empty store."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for name in ("models", "targets"):
            (project / name).mkdir()
        shutil.copy(model, project / "models/m.tflite")
        (project / "dodo.py").write_text(DODO)
        (project / "targets/t.toml").write_text(f'board = "{board}"\nmodels = ["m"]\nprefer = "{prefer}"\n')
        environment = os.environ | {"DOIT_EDGE_CACHE": str(project / "store")}
        environment.pop("DOIT_EDGE_REMOTE_CACHE", None)

        def doit(task: str) -> dict[str, float]:
            start, before = time.monotonic(), sum(os.times()[2:4])
            command = [sys.executable, "-m", "doit", "-r", "error-only", task]
            subprocess.run(command, cwd=project, env=environment, check=True, stdout=sys.stderr)
            return {"seconds": time.monotonic() - start, "cpu_seconds": sum(os.times()[2:4]) - before}

        times = doit("build:t")
        doit("verify:t")
        return dict(json.loads((project / "build/t/verify.json").read_text())["models"]["m"], **times)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in cells)} |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print(f"|---|{'--:|' * (len(titles) - 1)}")


def main() -> None:
    corpus = Path(os.environ.get("DOIT_EDGE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=corpus / "mlperf-tiny")
    parser.add_argument("--prefer", choices=("speed", "ram", "size"), default="speed")
    parser.add_argument("--layers", action="store_true", help="also print each layer's instructions")
    options = parser.parse_args()
    if missing := [file for file in MODELS.values() if not (options.folder / file).is_file()]:
        parser.error(f"{options.folder} lacks {', '.join(missing)}")

    files = {name: options.folder / file for name, file in MODELS.items()}
    arenas = {name: tflite_micro_arena(file) for name, file in files.items()}
    rows = {}
    for board, peers in PEERS.items():
        print_head(board, "Instructions", *peers, "Ratio", "Arena", "TFLite Micro's", "Weights", ".tflite", "Code")
        for at, (name, file) in enumerate(files.items()):
            row = rows[board, name] = measure(file, board, options.prefer)
            ours, theirs = row["instructions"] / 1e6, [counts[at] for counts in peers.values()]
            speeds = f"{ours:.2f} M", *(f"{count:g} M" for count in theirs), f"{ours / min(theirs):.2f}"
            sizes = row["arena_bytes"], arenas[name], row["weight_bytes"], file.stat().st_size, row["code_bytes"]
            print_row(name, *speeds, *sizes)
    print("\nThe ratio is to the faster peer. ESP-NN for the ESP32 was compiled with LLVM 22;")
    print("Espressif's own gcc would probably give it a somewhat lower count.")

    print_head("Cold build", *MODELS)
    for board in PEERS:
        print_row(
            board, *("{seconds:.1f} s, {cpu_seconds:.1f} s of CPU".format(**rows[board, name]) for name in MODELS)
        )
    for (board, name), row in rows.items() if options.layers else ():
        print_head(f"{name} on {board}", "Multiply-accumulates", "Instructions")
        for layer in row["layers"]:
            print_row(layer["kind"], layer["macs"], layer["instructions"])


if __name__ == "__main__":
    main()

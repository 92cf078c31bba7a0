"""Measures the RK3399's backends. Run it from the repository's root, and see docs/rk3399.md.

    .venv/bin/python -m benchmarks.rk3399 speed    backend tvm, compiled for this machine, against onnxruntime
    .venv/bin/python -m benchmarks.rk3399 error    ResNet-18's bundles on all three backends against MXNet

It fails if backend tvm takes more than three times as long as onnxruntime, or if an error exceeds 1e-4.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from build_rules.tools.environments import MXNET
from tests.backends.linux import host
from tests.corpus import FOLDER
from tests.projects import Project

MOST_RATIO, MOST_ERROR = 3, 1e-4
ROUNDS, ROUND_SECONDS = 5, 0.4


def resnet18_project(folder: Path) -> Project:
    project = Project(folder / "project")
    project.write("models/resnet18.toml", 'source = "../resnet18-symbol.json"\n[input]\nshape = [1, 3, 224, 224]')
    python = MXNET.prepare(folder / "install.log", print)
    subprocess.run([*python, Path(__file__).with_name("mxnet_resnet18.py")], cwd=project.folder, check=True)
    return project


def fix_weights(path: Path) -> None:
    """MXNet also lists the weights as inputs, which would keep onnxruntime from its fastest kernels."""
    model = onnx.load(path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    path.unlink()
    onnx.save(model, path)


def milliseconds(*runners: Callable[[], object]) -> list[float]:
    """The median time of each. They alternate, so that a busy period of the machine slows them all."""
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(ROUNDS):
        for runner, found in zip(runners, times, strict=True):
            time.sleep(0.3)  # Lets the previous runner's threads stop polling.
            runner()
            end = time.perf_counter() + ROUND_SECONDS
            while (start := time.perf_counter()) < end:
                runner()
                found.append(time.perf_counter() - start)
    return [statistics.median(found) * 1e3 for found in times]


def speed(folder: Path) -> bool:
    if not (vww := FOLDER / "mlperf-tiny/vww_96_float.tflite").is_file():
        sys.exit(f"there is no {vww}: set DOIT_EDGE_CORPUS")
    project = resnet18_project(folder)
    shutil.copy(vww, project / "models/vww.tflite")
    project.doit("onnx:resnet18", "onnx:vww")
    print(f"| Model | Threads | `tvm` for {host.NATIVE} | onnxruntime {onnxruntime.__version__} | Ratio |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for name in ("resnet18", "vww"):
        path = project / f"build/models/{name}/{name}.onnx"
        fix_weights(path)
        for threads in sorted({1, os.cpu_count() or 1}):
            model = host.compiled("llvm", path, folder / f"{name}-{threads}", threads)
            host.assert_close(model, path)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            session = onnxruntime.InferenceSession(path, options)
            (x,) = model.sample()
            ours, theirs = milliseconds(
                partial(model, x), partial(session.run, None, {session.get_inputs()[0].name: x})
            )
            ratios.append(ours / theirs)
            print(f"| {name} | {threads} | {ours:.3g} ms | {theirs:.3g} ms | {ratios[-1]:.2f} |", flush=True)
    return max(ratios) <= MOST_RATIO


def error(folder: Path) -> bool:
    project = resnet18_project(folder)
    answer = np.load(project / "y.npy")
    print(f"MXNet's logits lie between {answer.min():.2f} and {answer.max():.2f}.\n")
    print("| Backend | Largest error |\n|---|--:|")
    errors = []
    for backend in ("tvm", "tvm-vm", "tvm-opencl"):
        project.write(f"targets/{backend}.toml", f'board = "rk3399"\nmodels = ["resnet18"]\nbackend = "{backend}"')
        project.doit(f"image:{backend}", f"infer:{backend}", "--input", "x.npy", "--output", "y.npz")
        errors.append(np.abs(np.load(project / "y.npz")["output_0"] - answer).max())
        print(f"| `{backend}` | {errors[-1]:.1e} |", flush=True)
    return all(each <= MOST_ERROR for each in errors)


def main() -> None:
    measures = {"speed": speed, "error": error}
    if len(sys.argv) != 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if measures[sys.argv[1]](Path(folder)) else "that is beyond the limit")


if __name__ == "__main__":
    main()

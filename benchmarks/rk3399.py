"""Measures the RK3399's backends. Run it from the repository's root, and see benchmarks/README.md.

    .venv/bin/python -m benchmarks.rk3399 speed    backend tvm, compiled for this machine, against onnxruntime
    .venv/bin/python -m benchmarks.rk3399 error    ResNet-18's bundles on all three backends against MXNet
    .venv/bin/python -m benchmarks.rk3399 int8 [FILE.tflite...]    backend tvm's instructions against XNNPACK's

It fails if backend tvm takes more than three times as long as onnxruntime, if an error exceeds 1e-4, or if backend tvm
takes more instructions than XNNPACK.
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

import msgspec
import numpy as np
import onnx
import onnxruntime

from build_rules.base.signature import ModelCode
from build_rules.platforms.linux.launcher import under_qemu
from build_rules.platforms.linux.manifest import BUILTIN, read_manifest
from build_rules.tools.environments import MXNET
from tests.backends.linux import host
from tests.compiler.host import draw_samples, run_tool, tflite_micro
from tests.corpus import FOLDER
from tests.projects import Project

MOST_RATIO, MOST_ERROR = 3, 1e-4
ROUNDS, ROUND_SECONDS = 5, 0.4
INT8_MODELS = {
    "kws": "mlperf-tiny/kws_ref_model.tflite",
    "vww": "mlperf-tiny/vww_96_int8.tflite",
    "resnet": "mlperf-tiny/pretrainedResnet_quant.tflite",
    "ad01": "mlperf-tiny/ad01_int8.tflite",
}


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


def instructions(bundle: Path, plugin: Path, model: str, sample: Path, answer: Path) -> int:
    """Those of one inference on one thread: the difference that one more run makes to the bundle's program."""
    counts, env = [], os.environ | {"EDGE_THREADS": "1", "QEMU_PLUGIN": str(plugin)}
    with under_qemu(bundle, read_manifest(bundle).platform) as qemu:
        for runs in ("1", "2"):
            command = qemu.command([BUILTIN, "--model", model, "--runs", runs, "--output", str(answer), str(sample)])
            done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
            counts.append(int(done.stderr.split()[-1]))
    return counts[1] - counts[0]


def int8(folder: Path) -> bool:
    """XNNPACK runs in the bundle of the Phytium Pi, which has LiteRT and is also emulated as a Cortex-A53."""
    files = {name: FOLDER / file for name, file in INT8_MODELS.items()}
    files |= {Path(file).stem: Path(file) for file in sys.argv[2:]}
    project = Project(folder / "project")
    for name, file in files.items():
        if not file.is_file():
            sys.exit(f"there is no {file}" + ": set DOIT_EDGE_CORPUS" * (name in INT8_MODELS))
        project.write(f"models/{name}.tflite", file.read_bytes())
    for target, board in (("tvm", "rk3399"), ("litert", "phytium-pi")):
        project.write(f"targets/{target}.toml", f'board = "{board}"\nmodels = {list(files)}\nbackend = "{target}"')
    project.doit("image:tvm", "image:litert")
    plugin, sample, answer = folder / "count.so", folder / "x.bin", folder / "y.bin"
    run_tool("cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("qemu_count.c"), "-o", plugin, cwd=folder)

    print("| Model | `tvm` | XNNPACK | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for name, file in files.items():
        code = msgspec.json.decode((project / f"build/tvm/codegen/{name}.json").read_bytes(), type=ModelCode)
        (x,) = draw_samples(code, 3)[0]
        x.tofile(sample)
        theirs, ours = (
            instructions(project / f"build/{target}/bundle", plugin, name, sample, answer)
            for target in ("litert", "tvm")
        )
        if answer.read_bytes() != b"".join(y.tobytes() for y in tflite_micro(file, len(code.outputs))(x)):
            sys.exit(f"{name} differs from TFLite Micro")
        ratios.append(ours / theirs)
        print(f"| {name} | {ours / 1e6:.3g} | {theirs / 1e6:.3g} | {ratios[-1]:.2f} |", flush=True)
    return max(ratios) <= 1


def main() -> None:
    measures = {"speed": speed, "error": error, "int8": int8}
    if len(sys.argv) < 2 or sys.argv[1] not in measures or (sys.argv[2:] and sys.argv[1] != "int8"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if measures[sys.argv[1]](Path(folder)) else "that is beyond the limit")


if __name__ == "__main__":
    main()

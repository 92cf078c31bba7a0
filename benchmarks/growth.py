"""Measures CPU time and peak memory at a usual size of each kind of input, and at ten times that.

.venv/bin/python benchmarks/growth.py [WORD]

It prints the table of growth, or the rows that hold WORD. Each figure comes from a forked process of its own, which has
done the same work once on a tiny input, so imports are not counted. It needs Linux, to reset the peak.
"""

import multiprocessing
import re
import sys
import tempfile
import time
import wave
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from build_rules.backends.tvm.codegen import generate
from build_rules.base.signature import Tensor
from build_rules.model.accuracy.expected import write_expected
from build_rules.model.convert import onnx_file, tflite_file
from build_rules.model.samples.dataset import Reader
from build_rules.platforms.memory.analysis import analyse
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Audio, Sensor
from tests.compiler.ml_models import ml_model
from tests.compiler.onnx_models import node, normal, save_onnx
from tests.tflite_models import Net
from tests.verify import mock_firmware


def tflite_chain(dtype, folder, nodes):
    net = Net()
    x = net.input((1, 8, 8, 8), dtype)
    for _ in range(nodes // 2):
        x = net.add(x, net.conv(x, 8, (1, 1), activation="RELU"))
    return net.save(folder)


def onnx_chain(folder, nodes):
    layers, weights = [], {}
    for at in range(nodes // 2):
        layers += [node("Conv", f"x{at} w{at}", f"c{at}"), node("Add", f"x{at} c{at}", f"x{at + 1}")]
        weights[f"w{at}"] = normal(8, 8, 1, 1, seed=at)
    return save_onnx(folder, layers, {"x0": (1, 8, 8, 8)}, weights, outputs=f"x{nodes // 2}")


def qdq_chain(folder, nodes):
    def rounded(source, result):
        return [
            node("QuantizeLinear", f"{source} s z", f"q{result}"),
            node("DequantizeLinear", f"q{result} s z", result),
        ]

    layers, constants = rounded("x", "x0"), {"s": np.float32(0.05), "z": np.int8(0)}
    for at in range(nodes // 4):
        constants[f"k{at}"] = np.int8(20 * normal(8, 8, 1, 1, seed=at))
        layers += [node("DequantizeLinear", f"k{at} s z", f"w{at}"), node("Conv", f"x{at} w{at}", f"c{at}")]
        layers += rounded(f"c{at}", f"x{at + 1}")
    return save_onnx(folder, layers, {"x": (1, 8, 8, 8)}, constants, outputs=f"x{nodes // 4}")


def tflite_weights(folder, megabytes):
    net = Net()
    net.dense(net.input((1, 1024)), 1024 * megabytes)
    return net.save(folder)


def onnx_weights(folder, megabytes):
    return save_onnx(folder, [node("MatMul", "x w", "y")], {"x": (1, 256)}, {"w": normal(256, 1024 * megabytes)})


def forest(folder, trees):
    """A classifier of 3 classes, as skl2onnx writes one. Each tree is full, and has 1,023 nodes."""
    rng, numbers = np.random.default_rng(0), np.tile(np.arange(1023), trees)
    owners, is_branch = np.arange(trees).repeat(1023), numbers < 511
    tables = {
        "nodes_treeids": owners,
        "nodes_nodeids": numbers,
        "nodes_modes": np.where(is_branch, "BRANCH_LEQ", "LEAF"),
        "nodes_featureids": rng.integers(40, size=len(numbers)),
        "nodes_values": rng.normal(size=len(numbers)),
        "nodes_truenodeids": (2 * numbers + 1) * is_branch,
        "nodes_falsenodeids": (2 * numbers + 2) * is_branch,
        "class_treeids": owners[~is_branch].repeat(3),
        "class_nodeids": numbers[~is_branch].repeat(3),
        "class_ids": np.tile(np.arange(3), 512 * trees),
        "class_weights": rng.random(3 * 512 * trees) / trees,
    }
    model = ml_model("TreeEnsembleClassifier", np.zeros((1, 40), np.float32), classlabels_int64s=[0, 1, 2], **tables)
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "forest.onnx")
    return folder / "forest.onnx"


def compile_model(source):
    """What `onnx:M` or `tflite:M`, and then `codegen:T`, do for an ESP32."""
    model = source.with_stem("prepared")
    (onnx_file if source.suffix == ".onnx" else tflite_file).prepare(source, model, {}, source.name)
    generate(models={"net": model}, folder=source.parent, isa="xtensa")


def pictures(folder, count):
    net = Net()
    net.conv(net.input((1, 96, 96, 3)), 2, (1, 1), stride=(8, 8))
    (folder / "data").mkdir()
    for index in range(count):
        Image.fromarray(net.rng.integers(256, size=(96, 96, 3), dtype=np.uint8)).save(folder / f"data/{index}.bmp")
    return net.save(folder)


def answer(model):
    write_expected(model, model, model.with_suffix(".npz"), Preprocessing({}, model.name), model.with_name("data"))


def sound(folder, minutes):
    rng = np.random.default_rng(0)
    with wave.open(str(folder / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        for _ in range(minutes):
            file.writeframes(rng.integers(-9000, 9000, 60 * 16000, np.int16))
    return folder / "a.wav"


def csv_file(folder, rows):
    values = np.column_stack([np.arange(rows) / 100, normal(rows, 3)])
    np.savetxt(folder / "a.csv", values, "%.4f", ",", header="time,ax,ay,az", comments="")
    return folder / "a.csv"


def windows(shape, table, file):
    """Decode a whole recording, and compute the int8 input of each run."""
    declared = Preprocessing({}, "net.toml", **{type(table).__name__.lower(): table})
    stream = Reader([Tensor("x", "int8", shape, 0.1)], declared).stream
    stream.windows(stream.read(file))


def play(command, file):
    command(mock_firmware.READER.recording(file))


def linker_map(folder, symbols):
    lines = ["Memory Configuration", "", f"ROM 0x{0:016x} 0x{1 << 30:016x} xr", f"*default* 0x{0:016x} 0x{'f' * 16}"]
    lines += ["", "Linker script and memory map", "", f".text 0x{0:016x} {16 * symbols:#x}"]
    for at in range(symbols):
        lines += [f" .text.function_{at}", f"{'':16}0x{16 * at:016x} 0x10 lib{at // 500}.a(file_{at // 20}.o)"]
        lines += [f"{'':16}0x{16 * at:016x}{'':16}function_{at}"]
    (folder / "a.map").write_text("\n".join([*lines, "OUTPUT(a.elf elf32-xtensa-le)", ""]))
    return folder / "a.map"


MICRO = Audio(features="micro", step_ms=20)
MEL = Audio(features="mel", like="tensorflow", window_ms=30, step_ms=20, bands=40)

# Each case has a title, a function that makes the input, the function to measure, a tiny size and the usual size.
CASES = [
    ("int8 TFLite, nodes", partial(tflite_chain, "int8"), compile_model, 2, 100),
    ("Float TFLite, nodes", partial(tflite_chain, "float32"), compile_model, 2, 100),
    ("Float ONNX, nodes", onnx_chain, compile_model, 2, 100),
    ("int8 ONNX, nodes", qdq_chain, compile_model, 4, 200),
    ("int8 TFLite, MB of weights", tflite_weights, compile_model, 1, 4),
    ("Float ONNX, MB of weights", onnx_weights, compile_model, 1, 4),
    ("Forest, trees of 1,023 nodes", forest, compile_model, 1, 100),
    ("Sound to `micro` features, minutes", sound, partial(windows, (1, 49, 40), MICRO), 1, 15),
    ("Sound to `mel` features, minutes", sound, partial(windows, (1, 49, 40), MEL), 1, 15),
    ("Sound through `verify`, minutes", sound, partial(play, mock_firmware.verify_stream), 1, 15),
    ("Sound through `infer --stream --output`, minutes", sound, partial(play, mock_firmware.infer_stream), 1, 15),
    ("CSV file, rows", csv_file, partial(windows, (1, 128, 3), Sensor(("ax", "ay", "az"))), 128, 100_000),
    ("Data set, pictures of 96 by 96", pictures, answer, 1, 500),
    ("Map, symbols", linker_map, partial(analyse, None), 1, 10_000),
]


def forked(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(work, tiny, real):
    work(tiny)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak memory: see proc(5).
    before, start = megabytes("VmRSS"), time.process_time()
    work(real)
    return time.process_time() - start, megabytes("VmHWM") - before


def main():
    print("| Input | Usual | CPU s | MB | Ten times | CPU s | MB | Time grows |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    for title, make, work, least, usual in CASES:
        if all(word in title for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as folder:
                sizes = (least, usual, 10 * usual)
                tiny, *inputs = [forked(make, Path(tempfile.mkdtemp(dir=folder)), size) for size in sizes]
                small, large = (forked(measure, work, tiny, each) for each in inputs)
            cells = [f"{size:,} | {s:.2f} | {mb:.0f}" for size, (s, mb) in zip(sizes[1:], (small, large), strict=True)]
            print(f"| {title} | {' | '.join(cells)} | {large[0] / small[0]:.1f}x |", flush=True)


if __name__ == "__main__":
    main()

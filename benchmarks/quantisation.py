"""Prints what int8 costs sensitive public models and the MLPerf Tiny ones, beside nncf and another checkout.

    .venv/bin/python -m benchmarks.quantisation [--nncf PYTHON] [--against CHECKOUT] [--only WORD,...] FOLDER

docs/quantising.md has the results. Its "Min-max" is `--against` a checkout of commit 5e55e78. nncf reads no TFLite.

Every fourth of the 250 photos calibrates, and the others are the test. The float YOLOX-nano finds 206 boxes in those,
with the defaults of `[detect]`. YOLOX-nano and the MLPerf Tiny models come from DOIT_EDGE_CORPUS. FOLDER holds:

- cid22/: CID22/CID22-512 of imazen/codec-corpus (CC BY-SA 4.0).
- mbnet96_0.25_f.tflite and mbnet128_0.25_f.tflite: from tools/tflite of sipeed/TinyMaix.
- efficientnet_b0.onnx, mobilenetv2_100.onnx, mobilenetv3_large_100.onnx and mobilenetv3_small_100.onnx: timm's weights
  ra_in1k, or lamb_in1k for the last, exported at operator set 17.
- mlperf/NAME_calibration.npy, NAME_test.npy and NAME_labels.npy, as the float models take them: Speech Commands
  features from eembc/energyrunner for kws, crops of CID22 for vww, CIFAR-10 as JPEG for resnet, and windows of a
  ToyADMOS clip for ad01.
- mlperf/kws_float.tflite: what `tflite:M` makes of MLPerf Tiny's SavedModel.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.mlperf_tiny import DODO, print_head, print_row
from build_rules.base.signature import ModelCode, Signature, Tensor
from build_rules.model.accuracy.boxes import count_boxes, decode_all
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.samples.detector import open_detector
from build_rules.model.samples.feed import make_feeds
from build_rules.model.samples.values import Array, dequantise, quantise
from build_rules.project.model import Preprocessing
from build_rules.project.schema import Detect
from tests.compiler.host import Compiled

REPOSITORY = Path(__file__).parents[1]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NNCF = """
import sys, nncf, numpy, onnx
model = onnx.load(sys.argv[1])
if model.opset_import[0].version < 13:  # Older sets have no scale for each channel.
    model = onnx.version_converter.convert_version(model, 13)
samples = [{model.graph.input[0].name: sample} for sample in numpy.load(sys.argv[2])]
onnx.save(nncf.quantize(model, nncf.Dataset(samples), preset=nncf.QuantizationPreset.MIXED), sys.argv[3])
"""
# A child's peak memory starts at its parent's size, so this small process stands between the benchmark and a command.
MEASURE = """
import os, subprocess, sys
_, status, used = os.wait4(subprocess.Popen(sys.argv[1:], stdout=2).pid, 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Case:
    source: Path
    calibration: Array
    test: Array
    score: Callable[[Array, Array], str]  # Takes the quantised model's answers, and then the float model's.
    is_sensitive: bool = True


def photos(folder: Path, side: int, mean: Sequence[float], std: Sequence[float], layout: str) -> tuple[Array, Array]:
    """Return every fourth photo, to calibrate on, and the others."""
    files = sorted((folder / "cid22").rglob("*.png"))
    pixels = [Image.open(file).convert("RGB").resize((side, side), Image.Resampling.BILINEAR) for file in files]
    values = (np.float32(pixels) / 255 - np.float32(mean)) / np.float32(std)
    values = (values.transpose(0, 3, 1, 2) if layout == "NCHW" else values)[:, None]
    return values[::4].copy(), np.delete(values, np.s_[::4], axis=0)


def boxes_kept(ours: Array, theirs: Array) -> str:
    picture, output = Tensor("images", "float32", (1, 3, 224, 224)), Tensor("output", "float32", ours.shape[1:])
    feeds = make_feeds([picture], [picture], Preprocessing({}, ""), print)
    detector = open_detector(Detect("yolox", max_boxes=1000), feeds, [output], "")
    counts = count_boxes(*(decode_all(detector, [each], [output]) for each in (ours, theirs)))
    return f"keeps {counts.share_kept:.1%} of {counts.source} boxes, adds {counts.added / counts.source:.1%}"


def agreement(ours: Array, theirs: Array) -> str:
    return f"agrees on {np.mean(ours.argmax(axis=-1) == theirs.argmax(axis=-1)):.1%}"


def error(ours: Array, theirs: Array) -> str:
    return f"error {np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std():.2%}"


def mlperf(folder: Path, source: Path, name: str) -> Case:
    shape = read_signature(source).inputs[0].shape
    calibration, test = (np.load(folder / f"mlperf/{name}_{part}.npy") for part in ("calibration", "test"))

    def score(ours: Array, theirs: Array) -> str:
        parts = [error(ours, theirs), *[agreement(ours, theirs)] * (name != "ad01")]
        if (labels := folder / f"mlperf/{name}_labels.npy").exists():
            now, before = (np.mean(each.argmax(axis=-1).ravel() == np.load(labels)) for each in (ours, theirs))
            parts.append(f"accuracy {now:.1%} for {before:.1%}")
        return ", ".join(parts)

    return Case(source, calibration.reshape(-1, *shape), test.reshape(-1, *shape), score, is_sensitive=False)


def cases(folder: Path) -> dict[str, Callable[[], Case]]:
    corpus = Path(os.environ.get("DOIT_EDGE_CORPUS", REPOSITORY.parent / "shared/corpus"))

    def classifier(file: str, *preparation: Any) -> Callable[[], Case]:
        return lambda: Case(folder / file, *photos(folder, *preparation), agreement)

    timm, keras = (224, *IMAGENET, "NCHW"), ([0.5], [0.5], "NHWC")
    return {
        "yolox": lambda: Case(corpus / "nncase/yolox_nano_224.onnx", *photos(folder, *timm), boxes_kept),
        "mobilenet1-96": classifier("mbnet96_0.25_f.tflite", 96, *keras),
        "mobilenet1-128": classifier("mbnet128_0.25_f.tflite", 128, *keras),
        "mobilenet2": classifier("mobilenetv2_100.onnx", *timm),
        "mobilenet3-large": classifier("mobilenetv3_large_100.onnx", *timm),
        "mobilenet3-small": classifier("mobilenetv3_small_100.onnx", *timm),
        "efficientnet": classifier("efficientnet_b0.onnx", *timm),
        "kws": lambda: mlperf(folder, folder / "mlperf/kws_float.tflite", "kws"),
        "vww": lambda: mlperf(folder, corpus / "mlperf-tiny/vww_96_float.tflite", "vww"),
        "resnet": lambda: mlperf(folder, corpus / "mlperf-tiny/pretrainedResnet.tflite", "resnet"),
        "ad01": lambda: mlperf(folder, corpus / "mlperf-tiny/ad01_fp32.tflite", "ad01"),
    }


def answers(run: Callable[[list[Array]], Sequence[Array]], ports: Signature | ModelCode, samples: Array) -> Array:
    return np.stack([dequantise(run([quantise(each, ports.inputs[0])])[0], ports.outputs[0]) for each in samples])


def on_reference(model: Path, samples: Array) -> Array:
    return answers(open_reference(model).run, read_signature(model), samples)


def in_generated_c(model: Path, samples: Array, folder: Path) -> Array:
    compiled = Compiled(model, folder, "riscv32", flags=["-O2"])
    return answers(lambda inputs: compiled(*inputs), compiled.code, samples)


def measured(command: Sequence[str | Path], project: Path, **variables: str) -> tuple[str, str]:
    """Run a command, and return its CPU time and the peak memory of its largest process."""
    environment = os.environ | {"DOIT_EDGE_CACHE": str(project / "store")} | variables
    environment.pop("DOIT_EDGE_REMOTE_CACHE", None)
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *command], cwd=project, env=environment, check=True, stdout=subprocess.PIPE
    )
    seconds, kilobytes = map(float, done.stdout.split())
    return f"{seconds:.0f} s", f"{kilobytes / 1024:,.0f} MB"


def by_doit(case: Case, project: Path, checkout: Path, table: str = "") -> tuple[Path, str, tuple[str, str]]:
    """Return the quantised file, its share of multiply-accumulates in int16, and what quantising it took."""
    source = f"source = {json.dumps(str(case.source.resolve()))}"
    (project / "models/m.toml").write_text(f'{source}\ndata.calibration = "c.npy"\nverify.min_cosine = -1\n{table}')
    (project / "dodo.py").write_text(DODO)
    used = measured([sys.executable, "-m", "doit", "int8:m"], project, PYTHONPATH=str(checkout.resolve()))
    built = project / "build/models/m"
    widening = json.loads((built / "m.int8.json").read_text())["int16"] if table else None
    return built / f"m.firmware{case.source.suffix}", f"{widening['macs_share']:.0%}" if widening else "", used


def by_nncf(case: Case, project: Path, python: str) -> tuple[Path, str, tuple[str, str]]:
    command = [python, "-c", NNCF, case.source.resolve(), "models/c.npy", "nncf.onnx"]
    return project / "nncf.onnx", "", measured(command, project, NNCF_CI="1")  # That turns its telemetry off.


def rows(case: Case, options: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    quantisers = {
        "against": options.against and (lambda project: by_doit(case, project, options.against)),
        "nncf": options.nncf
        and case.source.suffix == ".onnx"
        and (lambda project: by_nncf(case, project, options.nncf)),
        "default": lambda project: by_doit(case, project, REPOSITORY),
        "auto": case.is_sensitive and (lambda project: by_doit(case, project, REPOSITORY, 'quantise.int16 = "auto"')),
    }
    floats = on_reference(case.source, case.test)
    for name in chosen(quantisers, options.only):
        if not quantisers[name]:
            continue
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "models").mkdir()
            np.save(Path(folder, "models/c.npy"), case.calibration)
            model, share, used = quantisers[name](Path(folder))
            yield name, case.score(on_reference(model, case.test), floats), share, *used
            if name == "auto" and case.score is boxes_kept:
                yield "auto, as C", case.score(in_generated_c(model, case.test, Path(folder)), floats), share, "", ""


def chosen(names: Iterable[str], words: Sequence[str]) -> list[str]:
    """If `words` has none of the names, all are meant."""
    return [name for name in names if name in words] or list(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nncf", help="a Python that has nncf, onnx and onnxruntime")
    parser.add_argument("--against", type=Path, help="another checkout of doit-edge, to run with its defaults")
    parser.add_argument(
        "--only", type=lambda text: text.split(","), default=[], help="the models and quantisers to run"
    )
    options = parser.parse_args()
    print_head("Model", "Quantiser", "Result", "MACs in int16", "CPU", "Memory")
    for name in chosen(known := cases(options.folder), options.only):
        for row in rows(known[name](), options):
            print_row(name, *row)


if __name__ == "__main__":
    main()

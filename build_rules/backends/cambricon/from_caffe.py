"""Compiles a Caffe network with Cambricon Caffe. Its tools are in tools/ of the repository Cambricon/caffe."""

from pathlib import Path

import numpy as np
from PIL import Image

from build_rules.backends.cambricon import build, interface, vendor
from build_rules.backends.nncase.caffe_source import input_shapes
from build_rules.base.errors import EdgeError
from build_rules.base.result import Result
from build_rules.base.signature import Tensor
from build_rules.base.text import read_text
from build_rules.model.convert.calibration import missing_calibration
from build_rules.model.samples.dataset import Reader, sample_files
from build_rules.model.sniff import refuse_placeholder
from build_rules.project.linux import Mlu
from build_rules.project.model import Preprocessing

_NETWORK, _WEIGHTS, _PICTURES = "_network.prototxt", "_weights.caffemodel", "_pictures.txt"
_ELSEWHERE = "quantise and compile it with the vendor's tools, and give the .cambricon as `source`"


def compile_model(
    *,
    source: Path,
    weights: Path,
    script: Path,
    card: Mlu,
    cores: int | None,
    preprocessing: Preprocessing,
    calibration: Path | None = None,
    **outputs: Path,
) -> Result:
    if calibration is None:
        raise missing_calibration("the MLU computes in 8 bits, which needs calibration data", preprocessing)
    shapes = input_shapes(source, preprocessing)
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
        what = f"Cambricon Caffe calibrates only a network that takes one picture, and this takes {shapes}"
        raise EdgeError(what, where=source.as_posix(), fix=_ELSEWHERE)
    refuse_placeholder(weights)
    weights.rename(_WEIGHTS)
    Path(_NETWORK).write_bytes(read_text(source).encode())

    _, channels, height, width = shapes[0]
    picture = Tensor("input_0", "float32", (1, channels, height, width))
    reader = Reader([picture], preprocessing)
    means, gain = _normalisation(reader, preprocessing.file)
    count = _write_pictures(reader, calibration)
    files = vendor.run_script(
        "from_caffe.py.j2",
        script,
        card,
        cores,
        network=_NETWORK,
        weights=_WEIGHTS,
        pictures=_PICTURES,
        count=count,
        means=means,
        gain=gain,
        height=height,
        width=width,
    )
    offline = interface.like_source(build.checked_twins(files, card, cores, preprocessing.file), [picture], None)
    return Result(f"{build.publish(files, offline, **outputs)}\ncalibrated on {count} samples", tuple(reader.warnings))


def _normalisation(reader: Reader, file: str) -> tuple[list[float], float]:
    """Return the means and the gain of Caffe's preprocessing, (pixel - mean) * gain, that equals the declared one."""
    (feed,) = reader.feeds
    means, at_one = (feed.as_pixels(np.full(feed.tensor.shape, real))[0, :, 0, 0] for real in (0.0, 1.0))
    gains = 1 / (at_one - means)
    if not np.allclose(gains, gains[0], rtol=1e-6, atol=0):
        what = "Cambricon Caffe calibrates with one `std` for all channels"
        raise EdgeError(what, where=file, fix=f"give one value; or {_ELSEWHERE}")
    return means.tolist(), float(gains[0])


def _write_pictures(reader: Reader, calibration: Path) -> int:
    """Write the samples as pictures of the input's size, which need no resizing. The tool reads only pictures."""
    names: list[str] = []
    for file in sample_files(calibration):
        for sample in reader.read(file, file.as_posix()):
            pixels = np.round(reader.feeds[0].as_pixels(sample.inputs[0])[0])
            if not (pixels.min() >= 0 and pixels.max() <= 255):
                what = "the sample holds values that no pixel can become, and Cambricon Caffe calibrates on pictures"
                raise EdgeError(what, where=sample.name, fix="check `range`, `mean` and `std` under [input]")
            # OpenCV reads blue first, so the model's first channel is written as blue.
            planes = pixels.astype(np.uint8)[::-1]
            names.append(f"_picture{len(names)}.png")
            Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)).save(names[-1])
    Path(_PICTURES).write_bytes("".join(f"{name} 0\n" for name in names).encode())
    return len(names)

"""An app that stores pixels with the header's function feeds its model as `infer` and calibration do."""

import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image

from build_rules.backends.tvm.codegen import generate
from build_rules.model.convert.reference import read_signature
from build_rules.model.samples.dataset import Reader
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec
from tests.tflite_models import Net

APP = """
#include <stdio.h>
#include "m.h"
int main(void) {
    static M_INPUT_0_TYPE input[M_INPUT_0_ELEMENTS];
    fprintf(stderr, "%s %s %s", M_INPUT_0_LAYOUT, M_INPUT_0_COLOR, M_INPUT_0_RESIZE);
    for (int y = 0; y < M_INPUT_0_HEIGHT; y++)
        for (int x = 0; x < M_INPUT_0_WIDTH; x++)
            for (int channel = 0; channel < M_INPUT_0_CHANNELS; channel++)
                m_input_0_set_pixel(input, y, x, channel, (uint8_t)getchar());
    return fwrite(input, sizeof input, 1, stdout) != 1;
}
"""


def float_nchw(folder):
    text = (
        '<ir_version: 8, opset_import: ["": 17]> m (float[1, 3, 16, 20] x) => (float[1, 3, 16, 20] y) { y = Relu(x) }'
    )
    onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")
    return folder / "m.onnx"


def int8_nhwc(folder):
    net = Net()
    net.conv(net.input((1, 16, 20, 3), "int8", 2 / 255, -1), 2)
    return net.save(folder)


def int16_nhwc(folder):
    net = Net()
    net.conv(net.input((1, 16, 20, 3), "int16", 2**-15), 2)
    return net.save(folder)


@pytest.mark.parametrize(
    ("make", "spec", "says"),
    [
        (
            float_nchw,
            InputSpec(color="BGR", range=(0, 1), mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 1e6)),
            "NCHW BGR stretch",
        ),
        (int8_nhwc, InputSpec(range=(-1, 1), resize="crop"), "NHWC RGB crop"),
        (int16_nhwc, InputSpec(range=(-1, 1)), "NHWC RGB stretch"),
    ],
)
def test_set_pixel_gives_the_very_bytes_that_the_host_sends(tmp_path, make, spec, says):
    model, preprocessing = make(tmp_path), Preprocessing({"": spec}, "m.toml")
    generate(models={"m": model}, folder=tmp_path, isa="xtensa", preprocessing={"m": preprocessing})
    pixels = np.random.default_rng(0).integers(0, 256, (16, 20, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "p.png")
    (sample,) = Reader(read_signature(model).inputs, preprocessing).read(tmp_path / "p.png", "p")

    (tmp_path / "app.c").write_text(APP)
    for compiler in (["cc", "-std=c99"], ["c++", "-xc++"]):
        subprocess.run([*compiler, "-Wall", "-Wextra", "-Werror", "app.c", "-o", "app"], cwd=tmp_path, check=True)
        frame = pixels[..., ::-1] if spec.color == "BGR" else pixels
        done = subprocess.run([tmp_path / "app"], input=frame.tobytes(), capture_output=True, check=True)
        assert (done.stderr.decode(), done.stdout) == (says, sample.inputs[0].tobytes())

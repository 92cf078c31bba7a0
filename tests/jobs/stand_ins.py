"""Small models and data in place of the public files that the tutorials start from."""

import numpy as np
import onnx
from PIL import Image

from tests.compiler.onnx_models import normal

GESTURES = ("_idle", "_unknown", "alpha", "beta", "gamma")


def save_model(path, text, **constants):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> net {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), name) for name, v in constants.items())
    onnx.save(proto, path)


def add_photos(folder):
    """Each is dark, with one square of red, green or blue."""
    for name, count in (("calibration", 6), ("test", 3)):
        (folder / name).mkdir()
        for at in range(count):
            photo = Image.new("RGB", (128, 128), (20 + at, 20, 20))
            photo.paste(("red", "lime", "blue")[at % 3], (32 * (at % 3), 64, 32 * (at % 3) + 32, 96))
            photo.save(folder / name / f"{at}.png")


def add_classifier(folder):
    """It names the square's colour. Like EfficientNet-Lite0, it has a tensor of 48 by 48 by 96."""
    text = """(float[1, 3, 96, 96] x) => (float[1, 3] y) {
        a = Conv<strides = [2, 2]>(x, spread) b = Relu(a)
        c = Conv<strides = [4, 4], group = 96>(b, blur) d = Relu(c)
        e = GlobalAveragePool(d) f = Flatten(e) y = MatMul(f, gather)
    }"""
    colours = np.tile(np.eye(3), (32, 1)) + normal(96, 3, seed=1) / 20
    blur = 1 + normal(96, 1, 3, 3, seed=2) / 10
    save_model(folder / "lite0.onnx", text, spread=colours[..., None, None], blur=blur, gather=colours)
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")


def add_detector(folder):
    """It has YOLOX's three grids, and finds each cell of the coarsest that the square fills."""
    grids = "".join(
        f"""p{n} = AveragePool<kernel_shape = [{n}, {n}], strides = [{n}, {n}]>(x) c{n} = Conv(p{n}, w{head}, b{head})
        r{n} = Reshape(c{n}, rows)\n"""
        for n, head in ((8, 8), (16, 8), (32, 32))
    )
    text = f"""(float[1, 3, 128, 128] x) => (float[1, 336, 8] y)
    <int64[3] rows = {{1, 8, -1}}, int64[2] cut = {{4, 4}}> {{
        {grids} all = Concat<axis = 2>(r8, r16, r32) box, logits = Split<axis = 1>(all, cut) scores = Sigmoid(logits)
        joined = Concat<axis = 1>(box, scores) y = Transpose<perm = [0, 2, 1]>(joined)
    }}"""
    weights = np.vstack([np.zeros((4, 3)), np.full((1, 3), 3), 2 * np.eye(3)])[..., None, None]
    faint = normal(*weights.shape, seed=3) / 100
    biases = {"b8": [0, 0, 0, 0, -8, 0, 0, 0], "b32": [0.5, 0.5, 0, 0, 9, 0, 0, 0]}
    save_model(folder / "yolox.onnx", text, w8=faint, w32=weights + faint, **biases)


def add_gestures(folder):
    """Each class moves its own column. The CNN undoes the columns' very different sizes first."""
    rng, sizes = np.random.default_rng(0), np.float32([1, 1, 1, 100, 100, 100])
    (folder / "wand").mkdir()
    for column, name in enumerate(GESTURES):
        for digit in "03456":
            rows = (rng.normal(0, 0.3, (150, 6)) + 3 * np.eye(6)[column]) * sizes + 9
            table, header = np.c_[np.arange(150) * 10, rows], "timestamp,accX,accY,accZ,gyrX,gyrY,gyrZ"
            np.savetxt(folder / f"wand/{name}.{digit}.csv", table, "%.2f", ",", header=header, comments="")
    text = """(float[1, 100, 6] x) => (float[1, 5] y) {
        a = Sub(x, mean) b = Div(a, std) c = Transpose<perm = [0, 2, 1]>(b) d = Conv(c, w) e = Relu(d)
        f = GlobalAveragePool(e) g = Flatten(f) y = Softmax(g)
    }"""
    (folder / "models").mkdir()
    weights = np.eye(5, 6)[..., None] / 3 + normal(5, 6, 3, seed=4) / 20
    save_model(folder / "models/cnn.onnx", text, mean=np.full(6, 9), std=sizes, w=weights)

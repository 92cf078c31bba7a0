"""Other people's models as K210 firmware, against nncase's simulator."""

import numpy as np
import pytest
from PIL import Image

from build_rules.platforms.k210 import kpu_arithmetic
from tests.backends.nncase.emit import vendor
from tests.backends.nncase.emit.writer import tapped
from tests.corpus import corpus
from tests.k210 import K210Project

pytestmark = pytest.mark.slow


def recorded(name, dtype, shape):
    files = sorted(corpus(f"mlonmcu-models/{name}/input").glob("*.bin"))[:4]
    return np.stack([np.fromfile(file, dtype).reshape(shape) for file in files]).astype(np.float32)


def photographs():
    pictures = [Image.open(corpus(f"coral/{name}.bmp")).resize((224, 224)) for name in ("cat", "grace_hopper")]
    return np.stack(pictures).transpose(0, 3, 1, 2)[:, None].astype(np.float32) / 255


MODELS = {
    "resnet": ("mlperf-tiny/pretrainedResnet.tflite", lambda: recorded("resnet", np.uint8, (1, 32, 32, 3))),
    "vww": ("mlperf-tiny/vww_96_float.tflite", lambda: recorded("vww", np.float32, (1, 96, 96, 3))),
    "kws": ("mlperf-tiny/kws_ref_model", lambda: recorded("aww", np.float32, (1, 49, 10, 1))),
    "ad01": ("mlperf-tiny/ad01_fp32.tflite", lambda: np.random.default_rng(0).normal(-30, 9, (4, 1, 640)).astype("f")),
    "yolox": ("nncase/yolox_nano_224.onnx", photographs),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A target for each model, named after it. One run builds them all."""
    project = K210Project(tmp_path_factory.mktemp("k210") / "project")
    for name, (source, samples) in MODELS.items():
        np.save(project / f"{name}.npy", np.ascontiguousarray(samples()))
        project.write(f"models/{name}.toml", f"source = '{corpus(source)}'\n[data]\ncalibration = '../{name}.npy'")
        project.target([name], name=name)
    project.doit()
    return project


@pytest.mark.parametrize("name", MODELS)
def test_firmware_equals_the_simulator_exactly_in_its_integers_and_closely_in_its_floats(project, name, monkeypatch):
    samples = np.load(project / f"{name}.npy")
    project.doit(f"infer:{name}", "--input", f"{name}.npy", "--output", "y.npz")
    ours = np.load(project / "y.npz")["output_0"].reshape(len(samples), -1)
    kmodel = (project / f"build/{name}/{name}.kmodel").read_bytes()
    (theirs,) = vendor.simulate(kmodel, [samples])
    assert len(np.unique(theirs, axis=0)) > 1
    np.testing.assert_allclose(ours, theirs.reshape(ours.shape), rtol=0, atol=1e-5)

    # What goes into and out of each of the KPU's layers, in the same image. The KPU's module joins and splits
    # tensors by channel, so they are compared a channel at a time.
    planes, compute = set(), kpu_arithmetic.compute

    def spy(layer, source, *tables):
        result = compute(layer, source, *tables)
        planes.update(plane.tobytes() for plane in (*source, *result))
        return result

    with project.device(name) as device:
        monkeypatch.setattr(kpu_arithmetic, "compute", spy)
        inference = device.run(0, [samples[-1].tobytes()])
    integers = [column[0, 0] for column in vendor.simulate(tapped(kmodel), [samples[-1:]])[1:]]
    assert len(integers) >= 2
    for number, tensor in enumerate(integers):
        assert all(plane.tobytes() in planes for plane in tensor), f"integer tensor {number}, {tensor.shape}"
    error, count = np.abs(ours - theirs.reshape(ours.shape)).max(), sum(tensor.size for tensor in integers)
    print(f"{name}: {count:,} integers equal, floats within {error:.2g}, {inference.instructions:,} instructions")

"""A project with one model, "m", for a K210 target, "k"; and the oracles to judge it by."""

import subprocess
from pathlib import Path

import numpy as np
import onnxruntime

from tests.compiler.onnx_models import node, normal, save_onnx
from tests.model.in_process import refusal, run_steps
from tests.projects import Project

MEAN, STD = np.array([0.9, 0.4, 0.1]), np.array([0.2, 0.5, 0.3])
BY_CHANNEL = f"range = [0, 1]\nmean = {MEAN.tolist()}\nstd = {STD.tolist()}"
PICTURE = (1, 3, 8, 10)


def pixels(shape=PICTURE, count=6, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def reals(shape=PICTURE, count=6, seed=0):
    return normal(count, *shape, seed=seed)


def normalised(planes):
    """BY_CHANNEL, for pictures whose channels are the third axis from the end."""
    return ((planes / 255 - MEAN[:, None, None]) / STD[:, None, None]).astype(np.float32)


def onnx_answers(path, *columns):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    return np.stack([session.run(None, dict(zip(names, row, strict=True)))[0] for row in zip(*columns, strict=True)])


def assert_close(ours, theirs, share=0.02):
    """Eight bits leave errors of a few steps in 255 of the whole span."""
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() < share * np.ptp(theirs)


class Bench(Project):
    def __init__(self, folder, nncase_python=None):
        super().__init__(folder)
        self.nncase_python = nncase_python
        self.target()

    def target(self, more=""):
        self.write("targets/k.toml", f'board = "k210"\nmodels = ["m"]\n{more}')

    def declare(self, source, samples=None, spec="", more=""):
        """`samples` are the calibration data: an array, or one for each input."""
        data = ""
        if samples is not None:
            np.savez(self / "samples.npz", *samples if isinstance(samples, list) else [samples])
            data = '[data]\ncalibration = "../samples.npz"\n'
        self.write("models/m.toml", f'source = "{self / source}"\n[input]\n{spec}\n{data}{more}')

    def onnx(self, nodes, constants=None, shape=PICTURE, **options):
        return save_onnx(self.folder, nodes, {"x": shape}, constants, **options)

    def convolution(self, after=(), constants=None, shape=PICTURE, weights=(4, 3, 3, 3), opset=17, **attributes):
        """A padded convolution called "layer", from x to c, and then other nodes that end in y."""
        attributes = {"name": "layer", "pads": [weights[2] // 2] * 4} | attributes
        nodes = [node("Conv", "x w b", "c" if after else "y", **attributes), *after]
        return self.onnx(
            nodes, {"w": normal(*weights), "b": normal(weights[0]), **(constants or {})}, shape, opset=opset
        )

    def compile(self):
        return run_steps(self, "kmodel:k")

    def passes(self):
        result = self.compile()
        assert not result.fault, result.fault
        return result

    def refusal(self):
        return refusal(self, "kmodel:k")

    def simulate(self, *columns):
        np.savez(self / "x.npz", *map(np.ascontiguousarray, columns))
        command = [Path(__file__).with_name("simulate.py"), self / "build/k/m.kmodel", self / "x.npz", self / "y.npy"]
        subprocess.run([self.nncase_python, *command], check=True)
        return np.load(self / "y.npy")

    @property
    def layers(self):
        return self.json("build/k/placement.json")["models"]["m"]["layers"]

    @property
    def inputs(self):
        return self.json("build/k/m.kmodel.json")["inputs"]

"""Runs a Phytium Pi bundle under QEMU, once for all the samples of a test."""

import contextlib
import json

import numpy as np

from build_rules.platforms.linux.client import serve
from build_rules.platforms.linux.launcher import under_qemu
from build_rules.platforms.linux.manifest import read_manifest


def add_target(project, name, models, more=""):
    project.write(f"targets/{name}.toml", f'board = "phytium-pi"\nmodels = {json.dumps(models)}\n{more}')


@contextlib.contextmanager
def running(project, target, models):
    """Yields `run(model, *inputs, reset=True)`, which gives arrays as the model's P.json describes them."""
    bundle = project / f"build/{target}/bundle"
    with under_qemu(bundle, read_manifest(bundle).platform) as launcher, serve(launcher) as served:

        def run(model, *inputs, reset=True):
            outputs = served.run(models.index(model), [array.tobytes() for array in inputs], reset).outputs
            tensors = project.json(f"build/{target}/codegen/{model}.json")["outputs"]
            pairs = zip(outputs, tensors, strict=True)
            return [np.frombuffer(data, tensor["dtype"]).reshape(tensor["shape"]) for data, tensor in pairs]

        yield run

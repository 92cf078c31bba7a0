"""Imports every module of `build_rules`, and prints each one's name."""

import gc
import importlib
import sys
from pathlib import Path
from unittest.mock import MagicMock

import build_rules

# These have environments of their own.
FRAMEWORKS = {
    "h5py",
    "keras",
    "mxnet",
    "nncase",
    "onnx2tf",
    "safetensors",
    "tensorflow",
    "tf2onnx",
    "tf_keras",
    "torch",
}


def load(name):
    while True:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if error.name.partition(".")[0] not in FRAMEWORKS:
                raise
            sys.modules[error.name] = MagicMock(__name__=error.name, __path__=[], __spec__=None)


gc.disable()
package = Path(build_rules.__file__).parent
for file in sorted(package.rglob("*.py")):
    if file.stem != "__main__":
        print(load(".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")).__name__)

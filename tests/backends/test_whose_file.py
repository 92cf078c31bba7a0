"""A backend's refusal names the file that the user wrote, and not its copy in build/."""

import pytest

from build_rules.backends.tvm.codegen import generate
from build_rules.base.errors import EdgeError
from build_rules.project.model import Preprocessing
from tests.tflite_models import Net


def test_a_refusal_names_the_models_own_file(tmp_path):
    net = Net()
    x = net.input((1, 4))
    net.node("SKIP_GRAM", [x], net.like(x))
    models, declared = {"net": net.save(tmp_path)}, {"net": Preprocessing({}, "models/net.toml")}
    words = r"^models/net.toml: the tvm backend cannot compile"
    with pytest.raises(EdgeError, match=words):
        generate(models=models, folder=tmp_path, isa="xtensa", preprocessing=declared)

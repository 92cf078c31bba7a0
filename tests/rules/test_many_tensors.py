"""The serial protocol numbers a tensor in one byte. That limits the built-in app, and nothing else."""

import msgspec
import pytest

from build_rules.base.errors import EdgeError
from build_rules.base.signature import ModelCode, SelfTest, Tensor
from build_rules.platforms.toolchain.configure import write_model_table
from build_rules.project.firmware import SHIPPED
from tests.compiler.onnx_models import node, save_onnx


@pytest.mark.parametrize(
    ("inputs", "outputs", "refusal"), [(256, 256, ""), (257, 1, "has 257 inputs"), (1, 257, "has 257 outputs")]
)
def test_the_built_in_app_takes_256_of_each(project, inputs, outputs, refusal):
    byte = Tensor("t", "int8", (1,))
    code = project.write("m.json", msgspec.json.encode(ModelCode("m", (byte,) * inputs, (byte,) * outputs, 0, 0)))
    project.write("test/selftest.json", msgspec.json.encode(SelfTest((0,) * outputs, "zeros", classifier=False)))
    for side, count in (("input", inputs), ("output", outputs)):
        for index in range(count):
            project.write(f"test/{side}_{index}.bin", b"\0")
    arguments = SHIPPED / "apps/builtin", {"m": code}, {"m": project / "test"}, project / "made"
    if refusal:
        with pytest.raises(EdgeError, match=f"{refusal}.*at most 256"):
            write_model_table(*arguments)
    else:
        write_model_table(*arguments)
        assert "edge_sample_0_output_255" in (project / "made/edge_samples.S").read_text()


@pytest.mark.slow
def test_the_build_names_the_limit_and_the_export_goes_on(project):
    names = [f"y{index}" for index in range(257)]
    model = save_onnx(project.folder, [node("Relu", "x", name) for name in names], {"x": [1]}, outputs=" ".join(names))
    project.write("models/m.onnx", model.read_bytes())
    project.add_target("t", ["m"])
    project.doit("export:t")
    assert "M_OUTPUT_256_" in (project / "build/t/export/include/m.h").read_text()
    assert "the model m has 257 outputs, and the built-in app serves at most 256" in project.fails("image:t")

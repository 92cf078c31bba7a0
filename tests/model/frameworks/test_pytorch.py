import re
import subprocess

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from build_rules.model.convert.interpreters import invoke_litert, litert_interpreter
from build_rules.model.convert.reference import read_signature
from build_rules.tools.interpreter import TorchInterpreter
from tests.model.frameworks.conftest import assert_firmware_agrees, assert_same_bytes_elsewhere, project_around, trained
from tests.waiting import is_running

pytestmark = pytest.mark.slow

CODE = 'source = "../m/net.py:build"\nweights = "../m/net.pth"'


@pytest.fixture(scope="module")
def files(torch_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    _, *numpy = TorchInterpreter(torch_python, "").prepare(folder / "install.log", print)
    return trained(folder, "train_torch.py", torch_python, PYTHONPATH="".join(numpy))


@pytest.fixture
def make(files, torch_python, tmp_path):
    def make(source=CODE):
        return project_around(files, tmp_path / "project", f'{source}\npython = "{torch_python}"')

    return make


def assert_onnx_answers_as_torch(project):
    session = onnxruntime.InferenceSession(project / "build/models/m/m.onnx")
    (got,) = session.run(None, {session.get_inputs()[0].name: np.load(project / "m/x.npy")[7:8]})
    np.testing.assert_allclose(got, np.load(project / "m/answers.npy")[7:8], atol=1e-5)


def test_a_module_reaches_the_emulator_in_float_and_in_int8(make):
    project = make()
    assert_firmware_agrees(project, "torch")
    (code,) = (project / "build/int8/objects/models/m").rglob("m.c.o")
    # Without an FPU instruction set, any float operation would be a call of a helper such as __mulsf3.
    # Keep what m_run reaches: m_set_frame computes its filter in floats, as Pillow does.
    linker = ["xtensa-lx106-elf-ld", "-r", "--gc-sections", "-e", "m_run", code, "-o", project / "run.o"]
    subprocess.run(linker, check=True)
    called = subprocess.check_output(["xtensa-lx106-elf-objdump", "-r", project / "run.o"], text=True)
    assert ("m_weights" in called, re.findall(r"__\w+[sd]f\w*", called)) == (True, [])
    weights = 8 * 3 * 9 + 8 * 8 * 9 + 240 * 10
    # One byte each; the rest is each channel's bias and factor, and the softmax's table.
    assert weights < project.json("build/int8/verify.json")["models"]["m"]["weight_bytes"] < 1.5 * weights


def test_a_changed_calibration_picture_quantises_again_but_does_not_export_again(make):
    project = make()
    project.doit("codegen:int8")
    # Harsher than any digit, so that the ranges move.
    harsh = np.random.default_rng(0).choice(np.uint8([0, 255]), (12, 10, 3))
    Image.fromarray(harsh).save(next((project / "m/calibration").glob("*/*.png")))
    assert ".  int8:m: m/calibration/" in project.doit("codegen:int8")
    assert project.outcomes().items() >= {"onnx:m": "current", "int8:m": "ran", "codegen:int8": "ran"}.items()


def test_every_conversion_gives_the_same_bytes_elsewhere_and_keeps_the_layout(make, tmp_path):
    project = make()
    assert_same_bytes_elsewhere(project, tmp_path, "tflite:m", "int8:m")
    (got,) = invoke_litert(litert_interpreter(project / "build/models/m/m.tflite"), [np.load(project / "m/x.npy")[7:8]])
    np.testing.assert_allclose(got, np.load(project / "m/answers.npy")[7:8], atol=1e-5)


@pytest.mark.parametrize("source", ["script.pt", "program.pt2"])
def test_torchscript_and_exported_programs_convert_repeatably(make, tmp_path, source):
    project = make(f'source = "../m/{source}"')
    assert_same_bytes_elsewhere(project, tmp_path, "onnx:m")
    assert_onnx_answers_as_torch(project)


def test_an_imported_module_is_an_input_and_a_conversion_that_differs_fails(make):
    project = make()
    project.doit("onnx:m")
    faithless = "self.conv(x) * (2 if torch.compiler.is_exporting() else 1)"
    project.write("m/blocks.py", (project / "m/blocks.py").read_text().replace("self.conv(x)", faithless))
    output = project.fails("onnx:m")
    assert "onnx:m: m/blocks.py changed" in output
    assert "the converted model differs from torch\n  output 0 is off by" in output


@pytest.mark.parametrize(
    ("source", "edit", "message"),
    [
        (
            'source = "../m/state.pt"',
            None,
            'nothing without its class\n  fix: in a TOML file, set weights = "state.pt"',
        ),
        (CODE.replace("net.pth", "pickled.pth"), None, "m/pickled.pth: this holds Python objects beside weights"),
        (CODE, ("Linear(8 * 6 * 5, 10)", "Linear(240, 9)"), "the weights do not fit the module\n  size mismatch"),
        (CODE, ("def build():", "def build():\n    1 / 0"), "ZeroDivisionError: division by zero\n  at m/net.py:8"),
        (CODE, ("def build():", "def build():\n    import os; os.abort()"), "torch crashed (Aborted)"),
        (CODE, ("def build():", "def build(:"), "m/net.py:7: invalid Python"),
    ],
    ids=["state_dict", "pickle", "sizes", "exception", "crash", "syntax"],
)
def test_faulty_sources_are_explained(make, source, edit, message):
    project = make(source)
    if edit:
        project.write("m/net.py", (project / "m/net.py").read_text().replace(*edit))
    assert message in project.fails("onnx:m")


def test_a_converter_that_hangs_is_stopped_and_its_noise_is_in_the_log(make):
    project = make()
    project.write("m/net.py", "import os, time\nprint('noise', os.getpid(), flush=True)\ntime.sleep(600)")
    for seconds in (3, 10, 60):  # A busy machine may not have imported torch within the shortest limit.
        output = project.fails("onnx:m", env={"DOIT_EDGE_TIME_LIMIT": str(seconds)})
        assert f"torch did not finish within {seconds} s, and was stopped\n  log: build/logs/onnx-m.log" in output
        if "noise" in (log := (project / "build/logs/onnx-m.log").read_text()):
            break
    assert "noise" not in output
    assert not is_running(log.partition("noise")[2].split()[0])


def test_the_environment_overrides_the_interpreter_and_one_without_torch_is_named(make, tmp_path):
    subprocess.run(["python3", "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    output = make().fails("onnx:m", env={"DOIT_EDGE_PYTHON": str(tmp_path / "bare/bin/python")})
    assert f"DOIT_EDGE_PYTHON: {tmp_path}/bare/bin/python has no torch" in output


def test_inputs_that_are_named_as_the_arguments_of_forward_go_by_name(make, torch_python):
    project = make()
    project.write(
        "m/two.py",
        """
        import torch

        class Difference(torch.nn.Module):
            def forward(self, a, b):
                return a - b
        """,
    )
    tables = "[input.b]\nshape = [1, 1]\n[input.a]\nshape = [1, 1]"
    project.write("models/m.toml", f'source = "../m/two.py:Difference"\npython = "{torch_python}"\n{tables}')
    project.doit("onnx:m")
    session = onnxruntime.InferenceSession(project / "build/models/m/m.onnx")
    assert session.run(None, {"a": np.float32([[5]]), "b": np.float32([[2]])})[0] == 3


def test_recurrent_modules_become_onnxs_own_operators(make, torch_python):
    project = make()
    project.write(
        "m/loops.py",
        """
        from torch import nn

        class Loops(nn.Module):
            def __init__(self):
                super().__init__()
                self.deep = nn.RNN(3, 2, num_layers=2, batch_first=True, bidirectional=True)
                self.plain = nn.RNN(4, 3, nonlinearity="relu", bias=False)
                self.lstm, self.gru = nn.LSTM(3, 2), nn.GRU(2, 2)

            def forward(self, x):
                sequence, last = self.deep(x)
                return self.plain(sequence)[0], last, self.gru(self.lstm(x)[0])[0]
        """,
    )
    settings = f'python = "{torch_python}"\n[input]\nshape = [2, 3, 3]'
    project.write("models/m.toml", f'source = "../m/loops.py:Loops"\n{settings}')
    project.doit("onnx:m")  # This compares the file's answers with the module's.
    operators = read_signature(project / "build/models/m/m.onnx").operators
    assert [operators.count(name) for name in ("RNN", "LSTM", "GRU")] == [3, 1, 1]

"""The generated C against the mock of libcnrt, under AddressSanitizer."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from build_rules.backends.cambricon import build, codegen
from build_rules.project.linux import Mlu
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec
from tests.backends.cambricon.cards import MOCKS
from tests.backends.cambricon.mocks import offline_model
from tests.compiler.host import STRICT, run_tool
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow

# Pixels padded to four channels, and halves; the app has both with their channels first.
INPUTS = [("UINT8", [1, 3, 2, 4]), ("FLOAT16", [2, 2, 3, 5])]
OUTPUTS = [("FLOAT16", [1, 1, 2, 3]), ("FLOAT32", [1, 1, 1, 7])]
RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(13, 24 + 60 + 1)) / 10
PIXELS = RANDOM.integers(0, 256, (1, 3, 3, 2), np.uint8)
VALUES = RANDOM.normal(scale=50, size=(2, 5, 2, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnrt")
    offline_model.write(folder / "ready", "MLU270", 4, INPUTS, OUTPUTS, MATRIX)
    first = Preprocessing({name: InputSpec(layout="NCHW") for name in ("input_0", "input_1")}, "net.toml")
    files = {"model": folder / "net.cambricon", "description": folder / "a.json", "signature": folder / "b.json"}
    ready = {"source": folder / "ready.cambricon", "twins": folder / "ready.cambricon_twins"}
    build.adopt(**ready, card=Mlu("MLU270", 16), cores=None, preprocessing=first, **files)
    code = folder / "codegen"
    code.mkdir()
    by_name = {f"{role}s": {"net": path} for role, path in files.items()}
    codegen.generate(**by_name, folder=code, preprocessing={"net": first}, kit="neuware")
    sources = [*code.glob("*.c"), MOCKS / "neuware/cnrt.c", Path(__file__).with_name("run_twice.c")]
    includes = [f"-I{path}" for path in (code, MOCKS / "neuware", REPOSITORY / "firmware/linux/runtime")]
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    run_tool("cc", *STRICT, *sanitizers, *includes, *sources, "-pthread", "-o", "run", cwd=code)
    return code / "run"


def run(program, **env):
    fed = PIXELS.tobytes() + VALUES.tobytes()
    done = subprocess.run([program], cwd=program.parent, input=fed, capture_output=True, env=os.environ | env)
    errors = done.stderr.decode()
    assert "Sanitizer" not in errors, errors
    assert re.search(r" 0 leaks\n$", errors), errors
    return done.returncode, np.frombuffer(done.stdout, np.float32).reshape(-1, 13), errors


def expected():
    padded = np.pad(PIXELS.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, 1)])
    return MATRIX @ np.concatenate([padded.ravel(), VALUES.transpose(0, 2, 3, 1).astype(np.float16).ravel(), [1]])


def test_types_and_orders_are_cast_for_several_inputs_and_outputs(program):
    failures, answers, _ = run(program)
    assert failures == 0
    np.testing.assert_allclose(answers, [expected()] * 2, rtol=1e-3, atol=1e-3)


def test_each_call_that_fails_is_named_and_nothing_leaks_and_the_next_run_succeeds(program):
    calls = int(re.search(r"(\d+) calls", run(program)[2])[1])
    named = set()
    for number in range(1, calls + 1):
        failures, answers, errors = run(program, MOCK_CNRT_FAIL=str(number))
        call = re.search(r"mock cnrt: failing (\w+)", errors)[1]
        assert f"edge: net: {call} failed with 632007" in errors
        assert len(answers) == 2 - failures >= 1
        np.testing.assert_allclose(answers[0], expected(), rtol=1e-3, atol=1e-3)
        named.add(call)
    assert named == set(re.findall(r"^cnrtRet_t (\w+)\(", (MOCKS / "neuware/cnrt.h").read_text(), re.MULTILINE))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (("MLU220", 4, INPUTS, OUTPUTS), "compiled for another core version"),
        (("MLU270", 16, INPUTS, OUTPUTS), "differs from its twins file in the number of cores"),
        (("MLU270", 4, [("FLOAT32", [1, 3, 2, 4]), INPUTS[1]], OUTPUTS), "differs from its twins file in a type"),
        (("MLU270", 4, [("UINT8", [1, 2, 3, 4]), INPUTS[1]], OUTPUTS), "differs from its twins file in a shape"),
        (("MLU270", 4, INPUTS, [("FLOAT32", [13])]), "differs from its twins file in the number of tensors"),
    ],
)
def test_a_model_that_is_not_that_of_the_twins_file_does_not_run(program, tmp_path, other, cause):
    (tmp_path / "models").mkdir()
    offline_model.write(tmp_path / "models/net", *other, MATRIX)
    failures, _, errors = run(Path(shutil.copy(program, tmp_path)))
    assert failures == 2
    assert cause in errors

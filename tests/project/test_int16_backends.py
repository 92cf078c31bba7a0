"""A backend that cannot run int16 says so before any work, and its way out leaves the other targets alone."""

import pytest

from tests.project.test_broken_files import refusals


def add(project, settings, board, more=""):
    project.write("models/m.toml", f'source = "net.py:build"\ninput.shape = [1, 4]\nquantise.{settings}')
    project.write("models/net.py", "")
    project.write("targets/b.toml", f'board = "{board}"\nmodels = ["m"]\n{more}')


@pytest.mark.parametrize(("board", "settings"), [("k210", 'int16 = "auto"'), ("mlu220", 'outputs = "int16"')])
def test_an_accelerator_needs_the_targets_consent_to_leave_out_int16(project, board, settings):
    add(project, settings, board)
    project.add_target("t", ["m"], 'precision = "int8"')
    assert f"targets/b.toml:2: {board} cannot run int16, which [quantise] in models/m.toml" in refusals("codegen:b")
    assert "set without_int16 = true in this target" in refusals("codegen:b")
    assert not refusals("codegen:t")
    add(project, settings, board, "without_int16 = true")
    assert not refusals("codegen:b")


@pytest.mark.parametrize("backend", ["tvm-vm", "tvm-opencl"])
def test_a_float_backend_refuses_int16_only_if_the_model_is_to_be_quantised(project, backend):
    add(project, 'int16 = "all"', "rk3399", f'backend = "{backend}"\nprecision = "int8"')
    assert f'targets/b.toml:4: backend "{backend}" cannot run int16' in refusals("codegen:b")
    for way_out in (f'backend = "{backend}"', 'backend = "tvm"\nprecision = "int8"'):
        add(project, 'int16 = "all"', "rk3399", way_out)
        assert not refusals("codegen:b")


def test_without_int16_is_refused_where_it_would_do_nothing(project):
    add(project, 'int16 = "all"', "esp32", "without_int16 = true")
    assert "targets/b.toml:3: `without_int16` is for a board with an 8-bit accelerator" in refusals("codegen:b")

"""The RK3399's example goes from MXNet to a verified bundle on each backend."""

import shutil

import pytest

from tests.projects import REPOSITORY, Project

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rk3399") / "project")
    shutil.copytree(REPOSITORY / "models", project / "models")
    example = (REPOSITORY / "targets/rk3399.toml").read_text()
    for backend in ("tvm", "tvm-vm", "tvm-opencl"):
        project.write(f"targets/{backend}.toml", example.replace('\nbackend = "tvm"', f'\nbackend = "{backend}"'))
    project.doit("image", "verify")
    return project


@pytest.mark.parametrize(
    ("backend", "files"),
    [
        ("tvm", set()),
        ("tvm-vm", {"lib/libtvm_runtime.so", "lib/libtvm_ffi.so", "models/digits_mxnet.so"}),
        ("tvm-opencl", {"models/digits_mxnet.cl"}),
    ],
)
def test_the_example_agrees_with_mxnet(project, backend, files):
    assert {
        name for name in project.digests(f"build/{backend}/bundle") if name.startswith(("models/", "lib/libtvm"))
    } == files
    row = project.json(f"build/{backend}/verify.json")["models"]["digits_mxnet"]
    assert (row["reference"], row["samples"], row["top1_agreement"]) == ("mxnet", 100, 1)
    assert row["max_abs_error"] < 1e-5

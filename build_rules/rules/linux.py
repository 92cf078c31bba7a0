"""The one path from generated code to a Linux board."""

from collections.abc import Iterator

from build_rules.engine.step import Group, Node
from build_rules.project.linux import LinuxTarget
from build_rules.rules.cambricon import CAMBRICON_BACKEND
from build_rules.rules.linux_backend import Backend
from build_rules.rules.tvm_linux import TVM_BACKEND, TVM_OPENCL_BACKEND, TVM_VM_BACKEND
from build_rules.tools import catalog

BACKENDS: dict[str, Backend] = {
    "cambricon": CAMBRICON_BACKEND,
    "tvm": TVM_BACKEND,
    "tvm-opencl": TVM_OPENCL_BACKEND,
    "tvm-vm": TVM_VM_BACKEND,
}


def linux_steps(target: LinuxTarget) -> Iterator[Node]:
    backend = catalog.look_up("backend", target.backend, BACKENDS)
    yield from backend.steps(target)
    for task in ("image", "flash", "monitor", "infer"):
        yield Group(f"{task}:{target.name}", refusal="a Linux target is built only as far as its generated code")

"""The one path from generated code to a Linux board."""

from collections.abc import Iterator

from msgspec.structs import replace

from build_rules.engine.step import Node
from build_rules.platforms import catalog
from build_rules.project.linux import OLDEST_GLIBC, LinuxTarget, Platform, host_arch
from build_rules.rules.backends.cambricon import CAMBRICON_BACKEND
from build_rules.rules.backends.interpreted import ON_LITERT, ON_ONNXRUNTIME
from build_rules.rules.backends.tvm_linux import TVM_BACKEND, TVM_OPENCL_BACKEND, TVM_VM_BACKEND
from build_rules.rules.linux_backend import Backend
from build_rules.rules.linux_build import Build, build_steps
from build_rules.rules.linux_run import flash_steps, verify_steps

BACKENDS: dict[str, Backend] = {
    "cambricon": CAMBRICON_BACKEND,
    "tvm": TVM_BACKEND,
    "tvm-opencl": TVM_OPENCL_BACKEND,
    "tvm-vm": TVM_VM_BACKEND,
    "litert": ON_LITERT,
    "onnxruntime": ON_ONNXRUNTIME,
}


def linux_steps(target: LinuxTarget) -> Iterator[Node]:
    backend = catalog.look_up("backend", target.backend, BACKENDS)
    yield from backend.steps(target)
    libraries = backend.libraries(target)
    builds = [Build(target, libraries, target.platform, None if backend.stand_in else target.board.emulator)]
    if backend.stand_in and target.has_emulator:
        builds.append(Build(target, libraries, _this_machine(target), "host", ships=False))
    for build in builds:
        yield from build_steps(build)
    yield from flash_steps(builds[0])
    yield from verify_steps(builds, backend.stand_in)


def _this_machine(target: LinuxTarget) -> Platform:
    """Any of its kind: a key must not change with the CPU, nor with an update of the system."""
    return replace(target.platform, arch=host_arch() or "x86_64", cpu="baseline", glibc=OLDEST_GLIBC)

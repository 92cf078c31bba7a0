"""From models to code for a Linux board, by TVM."""

from collections.abc import Iterator, Sequence

from build_rules.base.errors import EdgeError
from build_rules.engine.step import Step
from build_rules.platforms.linux.runtime import Runtime
from build_rules.project.linux import LinuxTarget
from build_rules.rules.linux_backend import Backend
from build_rules.rules.sources import TVM_COMPILER
from build_rules.tools.identity import Tool
from build_rules.tools.programs import Program
from build_rules.tools.zig import ZIG

# The virtual machine reads what the compiler writes, so these have the versions that pyproject.toml pins.
RUNTIMES = (
    Runtime(
        name="apache-tvm",
        version="0.27.0.post1",
        licence="Apache-2.0",
        sha256="4acfdb7653e4e1ba7a707bdf2833db72eb8fda7d04d99141f2a4e1da43171fb7",
        platform="aarch64-manylinux_2_28",
        size="95 MB",
        libraries={"libtvm_runtime.so": "tvm/lib/libtvm_runtime.so"},
    ),
    Runtime(
        name="apache-tvm-ffi",
        version="0.1.14.post1",
        licence="Apache-2.0",
        sha256="3fd2255a2e363a40c51ec1eeedb1110a2c74e443f95ae351ee5a81b5ff6808cf",
        platform="aarch64-manylinux_2_28",
        size="3 MB",
        libraries={"libtvm_ffi.so": "tvm_ffi/lib/libtvm_ffi.so"},
        headers=("tvm_ffi/include",),
    ),
)
_POCL = Program(
    "clinfo",
    packages=("clinfo", "pocl-opencl-icd"),
    elsewhere="install clinfo and an OpenCL driver, such as PoCL; or give the board with --port",
)


def _codegen(target: LinuxTarget, emitter: str, tools: Sequence[Tool] = (), **options: object) -> Iterator[Step]:
    yield Step(
        name=f"codegen:{target.name}",
        doc="Compile a target's models",
        action=f"build_rules.backends.tvm.{emitter}.codegen:generate",
        inputs={
            "models": {model.name: model.deployed for model in target.models},
            "sources": {model.name: model.exported for model in target.models},
        },
        outputs={"folder": f"{target.output('codegen')}/"},
        options={"preprocessing": {model.name: model.preprocessing for model in target.models}, **options},
        tools=[*TVM_COMPILER, *tools],
    )


def _objects(target: LinuxTarget) -> Iterator[Step]:
    return _codegen(target, "llvm", arch=target.platform.arch, cpu=target.platform.cpu)


def _libraries(target: LinuxTarget) -> Iterator[Step]:
    if target.platform.arch != "aarch64":
        what = f'backend "tvm-vm" has a runtime for aarch64, but none for {target.platform.arch}'
        raise EdgeError(what, where=target.file, fix='set backend = "tvm"')
    runtimes = [runtime.name for runtime in RUNTIMES]
    return _codegen(target, "vm", [ZIG], arch=target.platform.arch, cpu=target.platform.cpu, runtimes=runtimes)


TVM_BACKEND = Backend(_objects)
TVM_VM_BACKEND = Backend(_libraries, libraries=lambda target: RUNTIMES)
TVM_OPENCL_BACKEND = Backend(lambda target: _codegen(target, "opencl"), stand_in=(_POCL,))

"""The backends `tvm`, `tvm-vm` and `tvm-opencl`, which compile the models with TVM."""

from collections.abc import Iterator

from build_rules.base.errors import EdgeError
from build_rules.engine.step import Step
from build_rules.platforms.linux.runtime import Runtime
from build_rules.project.linux import LinuxTarget
from build_rules.project.target import Target
from build_rules.rules.codegen import COMPILER, Rule, codegen_step, model_files
from build_rules.rules.fit import fitting_steps
from build_rules.tools.programs import Program
from build_rules.tools.zig import ZIG

# TVM's virtual machine must match its compiler, so these have the versions that pyproject.toml pins.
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


def _compiled(target: Target | LinuxTarget) -> Iterator[Step]:
    files = model_files(target, unrolled=isinstance(target, LinuxTarget))
    if isinstance(target, LinuxTarget):
        yield codegen_step(target, "tvm.llvm", files, COMPILER, arch=target.platform.arch, cpu=target.platform.cpu)
        return
    limit = {"max_arena": target.memory.max_arena, "file": target.file} if target.memory.max_arena is not None else {}
    step = codegen_step(target, "tvm", files, COMPILER, isa=target.board.isa, prefer=target.prefer, **limit)
    yield from fitting_steps(target, step) if target.is_fitted else [step]


def _virtual_machine(target: LinuxTarget) -> Iterator[Step]:
    arch, cpu, names = target.platform.arch, target.platform.cpu, [runtime.name for runtime in RUNTIMES]
    if arch != "aarch64":
        what = f'backend "tvm-vm" has a runtime for aarch64, but none for {arch}'
        raise EdgeError(what, where=target.file, fix='set backend = "tvm"')
    files = model_files(target, unrolled=True)
    yield codegen_step(target, "tvm.vm", files, [*COMPILER, ZIG], arch=arch, cpu=cpu, runtimes=names)


def _opencl(target: LinuxTarget) -> Iterator[Step]:
    yield codegen_step(target, "tvm.opencl", model_files(target, unrolled=True), COMPILER)


COMPILED = Rule(_compiled)
VIRTUAL_MACHINE = Rule(_virtual_machine, libraries=lambda target: RUNTIMES)
OPENCL = Rule(_opencl, stand_in=(_POCL,))

"""The instruction sets (ISAs) that the compiler writes C for. A board names one in the `isa` key of its board.toml.

To add one, put its micro-kernels and their C templates in a new folder under micro_kernels/, and list it in ISAS.
"""

from dataclasses import dataclass

from build_rules.base.dotted import Dotted
from build_rules.base.errors import EdgeError
from build_rules.compiler.costs import CORTEX_M0, CORTEX_M4, ESP32, ESP32_C3, ESP32_S3, K210, UNKNOWN, Costs


@dataclass(frozen=True)
class Isa:
    registers: int = 11  # How many are left for sums and operands, after the pointers and the stack.
    loads_signed_bytes: bool = True  # If not, the plain schedule stores its weights as unsigned bytes.
    cached_bytes: int = 2**31  # Weights up to this size stay in the flash cache while a layer runs.
    filter_multiple: int = 4  # The micro-kernels are fastest when a layer has a multiple of this many filters.
    saves_ram: bool = False  # Whether layers are fused, and may write their output over their input.
    # A function from a layer's Geometry and Operands to its MicroKernel class. Without one, TVM schedules every loop.
    micro_kernels: Dotted | None = None
    # A function from a Layer to a KernelSpec that replaces the one in KERNELS, or to None.
    kernels: Dotted | None = None
    # The C that comes before the kernels: c/templates/support.c.j2, or a template in micro_kernels/ that extends it.
    c_support: str = "support.c.j2"
    # Whether float +, - and * are printed as calls of add_float32, subtract_float32 and multiply_float32.
    # `c_support` then defines those, and can use an FPU that the C compiler does not know of.
    calls_float_functions: bool = False
    costs: Costs = UNKNOWN  # Schedules and chains are chosen by the cycles that follow from these.


_RISCV = "build_rules.compiler.micro_kernels.riscv:choose"

ISAS: dict[str, Isa] = {
    # Xtensa's only byte load is the unsigned L8UI. The ESP32's flash cache has 32 KB, in two ways.
    "xtensa": Isa(
        loads_signed_bytes=False,
        cached_bytes=16 << 10,
        saves_ram=True,
        micro_kernels="build_rules.compiler.micro_kernels.xtensa:choose",
        c_support="xtensa/support.c.j2",
        calls_float_functions=True,
        costs=ESP32,
    ),
    # The ESP32-S3 has all of the ESP32's units, and a vector unit. Its data cache has 32 KB by default.
    "xtensa-s3": Isa(
        loads_signed_bytes=False,
        cached_bytes=16 << 10,
        filter_multiple=8,
        saves_ram=True,
        micro_kernels="build_rules.compiler.micro_kernels.pie:choose",
        kernels="build_rules.compiler.micro_kernels.pie:replacement",
        c_support="pie/support.c.j2",
        calls_float_functions=True,
        costs=ESP32_S3,
    ),
    # The ESP32-C3's flash cache has 16 KB, which the weights share with an SDK's code.
    "riscv32": Isa(
        cached_bytes=10 << 10, saves_ram=True, micro_kernels=_RISCV, c_support="riscv/support.c.j2", costs=ESP32_C3
    ),
    "riscv64": Isa(saves_ram=True, micro_kernels=_RISCV, c_support="riscv/support.c.j2", costs=K210),
    # The RP2040's flash cache has 16 KB, which the weights share with the code.
    "cortex-m0": Isa(
        registers=5,
        loads_signed_bytes=False,
        cached_bytes=10 << 10,
        saves_ram=True,
        micro_kernels="build_rules.compiler.micro_kernels.cortex_m0:choose",
        c_support="cortex_m0/support.c.j2",
        costs=CORTEX_M0,
    ),
    "cortex-m4": Isa(
        saves_ram=True,
        micro_kernels="build_rules.compiler.micro_kernels.cortex_m:choose",
        c_support="cortex_m/support.c.j2",
        costs=CORTEX_M4,
    ),
    "cortex-m55": Isa(
        saves_ram=True,
        micro_kernels="build_rules.compiler.micro_kernels.helium:choose",
        kernels="build_rules.compiler.micro_kernels.helium:replacement",
        c_support="helium/support.c.j2",
        costs=CORTEX_M4,
    ),
    "aarch64": Isa(kernels="build_rules.compiler.micro_kernels.neon:choose", c_support="neon/support.c.j2"),
    "x86_64": Isa(),
    "generic": Isa(),
}


def isa_named(name: str) -> Isa:
    if name not in ISAS:
        fix = f'set isa to one of {", ".join(ISAS)}; "generic" gives portable C for any processor'
        raise EdgeError(f'unknown instruction set "{name}"', where="board.toml", fix=fix)
    return ISAS[name]

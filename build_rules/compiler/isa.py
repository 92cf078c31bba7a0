"""What the schedules need to know of a processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    registers: int  # For sums and operands, once pointers and the stack have theirs.
    loads_signed_bytes: bool = True
    # A microcontroller gets micro-kernels, and layers that are fused and work in place.
    is_microcontroller: bool = False
    has_mac16: bool = False
    cached_bytes: int = 2**31  # Weights up to this size stay in the flash cache while a layer runs.


_MACHINES = {
    # 16 registers, and the only load of a byte is the unsigned L8UI. The ESP32's cache has 32 KB, in two ways.
    "xtensa": Machine(11, loads_signed_bytes=False, is_microcontroller=True, has_mac16=True, cached_bytes=16 << 10),
    # The ESP32-C3's cache has 16 KB, which an SDK's code shares.
    "riscv32": Machine(11, is_microcontroller=True, cached_bytes=10 << 10),
    "riscv64": Machine(11, is_microcontroller=True),
}


def machine_of(isa: str) -> Machine:
    return _MACHINES.get(isa, Machine(11))

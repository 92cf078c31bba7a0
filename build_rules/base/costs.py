"""What each processor's instructions and memory cost, in cycles. Every estimate of time starts from these figures."""

from msgspec import Struct


class Costs(Struct, frozen=True, kw_only=True):
    # For the compiler, which chooses before any code exists, and whose choices do not depend on a target's clocks:
    loop_cycles: float = 1.3  # The mean for an instruction of a compiled loop, with its share of stalls and branches.
    flash_byte_cycles: float = 0  # To read a byte of weights that is not in the cache.


# Two data lines at 40 MHz, against a CPU at 160 MHz, lie between the slowest and the fastest settings.
ESP32 = Costs(flash_byte_cycles=16)
ESP32_C3 = Costs(flash_byte_cycles=16)
K210 = Costs()
UNKNOWN = Costs()

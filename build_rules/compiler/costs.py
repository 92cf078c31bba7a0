"""The cycles by which the compiler chooses among schedules and plans, before any code exists.

They do not depend on a target's clocks, so changing those recompiles no model. platforms/timing/processors.py has the
sources of the stalls.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Costs:
    loop_cycles: float = 1.3  # The mean for an instruction of a compiled loop, with its share of stalls and branches.
    branch_stall: int = 0  # The cycles that are lost at the end of each iteration of a loop.
    float_latency: int = 1  # From one multiply-add to the next into the same sum.
    flash_byte_cycles: float = 0  # To read a byte of weights that is not in the cache.


# Two data lines at 40 MHz, against a CPU at 160 MHz, lie between the slowest and the fastest settings of the flash.
ESP32 = Costs(branch_stall=3, float_latency=4, flash_byte_cycles=16)
ESP32_S3 = Costs(branch_stall=2, float_latency=4, flash_byte_cycles=16)
ESP32_C3 = Costs(branch_stall=2, flash_byte_cycles=16)
K210 = Costs(float_latency=5)  # It predicts its branches.
CORTEX_M0 = Costs(loop_cycles=1.4, branch_stall=1, flash_byte_cycles=7)  # The flash is an RP2040's.
CORTEX_M4 = Costs(branch_stall=2, float_latency=3)  # Its flash is on the chip.
UNKNOWN = Costs()

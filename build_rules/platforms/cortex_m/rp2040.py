"""Models of an RP2040's boot ROM, clocks and timer. The USB controller has none, so the console's driver never runs.

Every other register is plain memory. Addresses and bits are from the Pico SDK's src/rp2040/hardware_regs.
"""

from contextlib import AbstractContextManager, nullcontext

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m import boot2
from build_rules.platforms.cortex_m.emulator import CortexM, Peripherals
from build_rules.platforms.devices.image import cannot_boot
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

_SIO = range(0xD0000000, 0xD0001000)
_HAS_ALIASES, _ALIAS_BITS = range(0x40000000, 0x50100000), 0x3000
_CLK_REF_CTRL, _CLK_REF_SELECTED, _CLK_SYS_CTRL, _CLK_SYS_SELECTED = 0x40008030, 0x40008038, 0x4000803C, 0x40008044
_RESET, _RESET_DONE = 0x4000C000, 0x4000C008
_XOSC_CTRL, _XOSC_STATUS, _XOSC_ENABLE, _XOSC_MHZ = 0x40024000, 0x40024004, 0xFAB, 12
_PLL_SYS, _PLL_USB, _FBDIV, _PRIM = 0x40028000, 0x4002C000, 8, 12
_READY = 1 << 31
_TIMERAWH, _TIMERAWL = 0x40054024, 0x40054028
_VREG, _AT_1_15_V = 0x40064000, 12
_USB_SIE_STATUS = 0x50110050


class Rp2040(Peripherals):
    vectors = boot2.BYTES

    @property
    def cpu_mhz(self) -> float:
        """With the Pico's crystal."""
        if not self.load(_CLK_SYS_CTRL) & 1:
            return _XOSC_MHZ
        first, second = (self.load(_PLL_SYS + _PRIM) >> bit & 7 for bit in (16, 12))
        return _XOSC_MHZ * max(self.load(_PLL_SYS + _FBDIV), 1) / max((self.load(_PLL_SYS) & 0x3F) * first * second, 1)

    def load(self, address: int) -> int:
        if address in (_TIMERAWL, _TIMERAWH):
            return int(self._core.instructions / self.cpu_mhz) >> 32 * (address == _TIMERAWH) & 0xFFFFFFFF
        if address == _RESET_DONE:
            return ~self.load(_RESET) & 0xFFFFFFFF
        if address == _XOSC_STATUS:
            return _READY * (self.load(_XOSC_CTRL) >> 12 == _XOSC_ENABLE)
        if address in (_CLK_REF_SELECTED, _CLK_SYS_SELECTED):
            return 1 << (self.load(_CLK_REF_CTRL if address == _CLK_REF_SELECTED else _CLK_SYS_CTRL) & 3)
        if address == _USB_SIE_STATUS:  # Only a firmware that has halted gets here.
            self.polls_for_input = True
            self._core.pause()
        return super().load(address) | _READY * (address in (_PLL_SYS, _PLL_USB))

    def store(self, address: int, value: int) -> None:
        if address in _HAS_ALIASES:
            alias, address = (address & _ALIAS_BITS) >> 12, address & ~_ALIAS_BITS
            old = super().load(address)
            value = (value, old ^ value, old | value, old & ~value)[alias]
        super().store(address, value)
        if address == _CLK_SYS_CTRL and self.cpu_mhz > 133 and self.load(_VREG) >> 4 & 0xF < _AT_1_15_V:
            what = f"the start-up code switches to {self.cpu_mhz:g} MHz with less than 1.15 V"
            raise EdgeError(what, fix="compare it with clock.c of the shipped board pico")


def boot(
    flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None
) -> AbstractContextManager[CortexM]:
    """Check boot stage 2 as the ROM does, and start where it would jump to."""
    if boot2.with_crc(flash[: boot2.BYTES]) != flash[: boot2.BYTES]:
        raise cannot_boot("its flash does not start with a boot stage 2 that has the right CRC")
    chip = CortexM(flash, board, Rp2040, meter, is_m0=True)
    chip.core.map_registers(_SIO, chip.peripherals.load, chip.peripherals.store)
    return nullcontext(chip)

"""Models of the K210's clocks, pins and UARTHS, detailed enough to catch a firmware's mistakes.

Addresses and bits are from kendryte-standalone-sdk at 02576ba, lib/drivers/include/{sysctl,fpioa,uarths}.h. Everything
but the CPU's clock starts off, even if the real ROM might leave it on.
"""

from build_rules.platforms.k210.bus import Bus, HardwareMisuseError

SYSCTL = range(0x50440000, 0x50440080)
_PLLS = (0x50440008, 0x5044000C)
_PLL_RESET, _PLL_POWER, _PLL_BYPASS, _PLL_OUTPUT = 1 << 20, 1 << 21, 1 << 23, 1 << 25
_RATIO = 0x3FFF
_PLL_LOCK = 0x50440018
_CLOCK_SELECT, _CPU_ON_PLL = 0x50440020, 1
_BUS_CLOCKS, _APB0 = 0x50440028, 1 << 3
_PERIPHERAL_CLOCKS, _AI, _FPIOA = 0x5044002C, 1 << 2, 1 << 20
_PERIPHERAL_RESETS = 0x50440034
_CRYSTAL_MHZ = 26
_VCO_MHZ = (350, 1750)  # sysctl_pll_source_set_freq in lib/drivers/sysctl.c.

FPIOA = range(0x502B0000, 0x502B00C0)
_RX_PIN, _RX, _INPUT = 4, 18, 1 << 20
_TX_PIN, _TX, _OUTPUT = 5, 19, 1 << 12

UART_SEND, UART_RECEIVE = 0x38000000, 0x38000004
_SEND_CONTROL, _RECEIVE_CONTROL, _DIVIDER = 0x38000008, 0x3800000C, 0x38000018


class Clocks:
    """A PLL locks when it is reset with its power on. It loses the lock when its power or its ratio changes."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        bus.set_word(_PLLS[0], _PLL_OUTPUT | _PLL_POWER | 59 << 4 | 1 << 10)  # 780 MHz.
        bus.set_word(_PLL_LOCK, 3)
        bus.set_word(_CLOCK_SELECT, _CPU_ON_PLL)

    def write(self, address: int, value: int) -> None:
        if address == _PLL_LOCK:
            return  # The lock bits are read-only, and an emulated PLL never slips.
        before = self._bus.word(address)
        self._bus.set_word(address, value)
        if address in _PLLS:
            self._pll_written(_PLLS.index(address), before, value)
        if self._bus.word(_CLOCK_SELECT) & _CPU_ON_PLL and not self._pll_mhz(0):
            raise HardwareMisuseError("the CPU is clocked by PLL0, which is not running")

    def _pll_written(self, pll: int, before: int, value: int) -> None:
        if not value & _PLL_POWER or value & _PLL_RESET or (value ^ before) & _RATIO:
            self._bus.write(_PLL_LOCK + pll, b"\0")
        elif before & _PLL_RESET:
            if not _VCO_MHZ[0] <= _vco_mhz(value) <= _VCO_MHZ[1]:
                raise HardwareMisuseError(f"PLL{pll} cannot lock at {_vco_mhz(value):g} MHz")
            self._bus.write(_PLL_LOCK + pll, b"\3")

    def _pll_mhz(self, pll: int) -> float:
        """Return a PLL's output as sysctl_pll_get_freq computes it, or 0 if the PLL gives no clock."""
        value = self._bus.word(_PLLS[pll])
        if not value & _PLL_OUTPUT:
            return 0
        if value & _PLL_BYPASS:
            return _CRYSTAL_MHZ
        return _vco_mhz(value) / ((value >> 10 & 0xF) + 1) if self._bus.read(_PLL_LOCK + pll, 1) != b"\0" else 0

    @property
    def cpu_mhz(self) -> float:
        select = self._bus.word(_CLOCK_SELECT)
        return self._pll_mhz(0) / (2 << (select >> 1 & 3)) if select & _CPU_ON_PLL else _CRYSTAL_MHZ

    @property
    def kpu_in_reset(self) -> bool:
        return bool(self._bus.word(_PERIPHERAL_RESETS) & _AI)

    @property
    def kpu_runs(self) -> bool:
        return bool(self._pll_mhz(1) and self._bus.word(_PERIPHERAL_CLOCKS) & _AI and not self.kpu_in_reset)

    @property
    def fpioa_runs(self) -> bool:
        return bool(self._bus.word(_BUS_CLOCKS) & _APB0 and self._bus.word(_PERIPHERAL_CLOCKS) & _FPIOA)


def _vco_mhz(pll: int) -> float:
    return _CRYSTAL_MHZ * ((pll >> 4 & 0x3F) + 1) / ((pll & 0xF) + 1)


class Uart:
    """UARTHS, on the two pins that development boards connect to their USB bridge. It is never busy sending."""

    def __init__(self, bus: Bus, clocks: Clocks) -> None:
        self._bus = bus
        self._clocks = clocks

    @property
    def baud(self) -> float:
        return self._clocks.cpu_mhz * 1e6 / ((self._bus.word(_DIVIDER) & 0xFFFF) + 1)

    def route(self, address: int, value: int) -> None:
        if not self._clocks.fpioa_runs:
            raise HardwareMisuseError("the FPIOA was written with its clock off")
        self._bus.set_word(address, value)

    def check_sender(self) -> None:
        self._check("transmitter", _SEND_CONTROL, _TX_PIN, _TX | _OUTPUT)

    def check_receiver(self) -> None:
        self._check("receiver", _RECEIVE_CONTROL, _RX_PIN, _RX | _INPUT)

    def _check(self, half: str, control: int, pin: int, wanted: int) -> None:
        if not self._bus.word(control) & 1:
            raise HardwareMisuseError(f"the UART's {half} is off")
        if self._bus.word(FPIOA.start + 4 * pin) & (0xFF | wanted) != wanted:
            raise HardwareMisuseError(f"the UART's {half} is not routed to pin {pin}")

"""Models of the ESP32-C3's consoles, timer, watchdogs and clocks, detailed enough to catch a firmware's mistakes.

Every other register is plain memory. Addresses and bits are from ESP-IDF 5.5.1, soc/esp32c3/register/soc/.
"""

from build_rules.base.errors import EdgeError
from build_rules.platforms.espressif.c3.core import Core
from build_rules.platforms.espressif.chips import ESP32_C3
from build_rules.platforms.espressif.consoles import UART_STATUS, Consoles
from build_rules.platforms.espressif.spi_flash import SpiFlash
from build_rules.platforms.espressif.start_up import CACHE_IS_CUT_OFF, WATCHDOG_RUNS

REGISTERS = range(0x60000000, 0x600D1000)

_UART_DIVIDER, _UART_CLOCK, _USB_BASE = 0x60000014, 0x60000078, 0x60043000
_TIMER_SNAPSHOT, _TIMER_HIGH, _TIMER_LOW = 0x60023004, 0x60023040, 0x60023044
_TIMER_VALID, _TIMER_MHZ = 1 << 29, 16
_CPU_CLOCK, _SYSTEM_CLOCK, _CRYSTAL_MHZ = 0x600C0008, 0x600C0058, 40
_CACHE_BUSES, _DATA_BUS_SHUT = 0x600C4004, 1 << 1
_MMU_TABLE, _MMU_ENTRIES, _MMU_INVALID = 0x600C5000, 128, 1 << 8
_FLASH_COMMAND, _SPI1_USER, _SPI1_USER2, _SPI1_MOSI_DLEN, _SPI1_W0 = (0x60002000 + at for at in (0, 24, 32, 36, 88))

_RTC_WATCHDOG, _TIMER_WATCHDOG, _SUPER_WATCHDOG = 0x60008090, 0x6001F048, 0x600080AC
_RTC_FLASH_BOOT_MODE, _TIMER_FLASH_BOOT_MODE, _TIMER_LATCH, _AUTO_FEED = 1 << 12, 1 << 14, 1 << 22, 1 << 31
# A watchdog's register is writable only while its write-protect register holds the key.
_LOCKS = {
    _RTC_WATCHDOG: (0x600080A8, 0x50D83AA1),
    _TIMER_WATCHDOG: (0x6001F064, 0x50D83AA1),
    _SUPER_WATCHDOG: (0x600080B0, 0x8F1D312A),
}
_VALUES_AT_BOOT = {
    **ESP32_C3.registers,
    _RTC_WATCHDOG: _RTC_FLASH_BOOT_MODE,
    _TIMER_WATCHDOG: _TIMER_FLASH_BOOT_MODE,
    _CACHE_BUSES: 3,
    _SYSTEM_CLOCK: 1,  # Half the crystal's clock, as at reset.
    **{_MMU_TABLE + 4 * entry: _MMU_INVALID for entry in range(_MMU_ENTRIES)},
}


class Peripherals:
    def __init__(self, core: Core, *, usb: bool) -> None:
        self.consoles = Consoles(_USB_BASE, usb=usb)
        self.flash = SpiFlash()
        self._core = core
        self._values = dict(_VALUES_AT_BOOT)
        core.map_registers(REGISTERS, self._load, self._store)

    @property
    def cpu_mhz(self) -> float:
        source = self._values[_SYSTEM_CLOCK]
        if source >> 10 & 3:
            return 160 if self._values.get(_CPU_CLOCK, 0) & 3 else 80
        return _CRYSTAL_MHZ / ((source & 0x3FF) + 1)

    @property
    def baud(self) -> float:
        clock, divider = self._values.get(_UART_CLOCK, 0), self._values.get(_UART_DIVIDER, 0)
        mhz = _CRYSTAL_MHZ if clock >> 20 & 3 == 3 else min(self.cpu_mhz, 80)
        return mhz * 1e6 / ((clock >> 12 & 0xFF) + 1) / ((divider & 0xFFF) + (divider >> 20 & 0xF) / 16)

    def mapped_pages(self) -> dict[int, int]:
        """Check the start-up code's settings as it turns the cache on. Return the flash page for each MMU entry."""
        values = self._values
        if (
            values[_RTC_WATCHDOG] & _RTC_FLASH_BOOT_MODE
            or values[_TIMER_WATCHDOG] & _TIMER_FLASH_BOOT_MODE
            or not values.get(_SUPER_WATCHDOG, 0) & _AUTO_FEED
        ):
            raise EdgeError(WATCHDOG_RUNS)
        if values[_CACHE_BUSES] & _DATA_BUS_SHUT:
            raise EdgeError(CACHE_IS_CUT_OFF)
        entries = [values[_MMU_TABLE + 4 * entry] for entry in range(_MMU_ENTRIES)]
        return {index: page for index, page in enumerate(entries) if not page & _MMU_INVALID}

    def _load(self, address: int) -> int:
        consoles = self.consoles
        if address not in consoles.registers:
            return self._values.get(address, 0)
        value = consoles.load(address)
        if address == UART_STATUS and consoles.polls_for_input:
            self._core.pause()
        elif address == consoles.usb_state and consoles.has_uncollected_packet:
            self._core.let_pass(10_000)  # Fast-forward through the firmware's wait for a USB host.
        return value

    def _store(self, address: int, value: int) -> None:
        if address in self.consoles.registers:
            self.consoles.store(address, value)
        elif address == _FLASH_COMMAND:
            self._values[_SPI1_W0] = self.flash.transfer(self._load, _SPI1_USER, _SPI1_USER2, _SPI1_MOSI_DLEN, _SPI1_W0)
        elif address == _TIMER_SNAPSHOT:
            ticks = int(self._core.instructions * _TIMER_MHZ / self.cpu_mhz)
            self._values |= {address: _TIMER_VALID, _TIMER_HIGH: ticks >> 32, _TIMER_LOW: ticks & 0xFFFFFFFF}
        elif self._accepts_write(address, value):
            self._values[address] = value

    def _accepts_write(self, address: int, value: int) -> bool:
        if address not in _LOCKS:
            return True
        lock, key = _LOCKS[address]
        return self._values.get(lock) == key and (address != _TIMER_WATCHDOG or bool(value & _TIMER_LATCH))

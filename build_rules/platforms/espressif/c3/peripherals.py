"""Models of the ESP32-C3's consoles, timer, watchdogs and clocks, detailed enough to catch a firmware's mistakes.

Every other register is plain memory. Addresses and bits are from ESP-IDF 5.5.1, soc/esp32c3/register/soc/.
"""

from collections import deque

from build_rules.base.errors import EdgeError
from build_rules.platforms.espressif.c3.core import Core
from build_rules.platforms.espressif.chips import ESP32_C3
from build_rules.platforms.espressif.spi_flash import SpiFlash

REGISTERS = range(0x60000000, 0x600D1000)

_UART_FIFO, _UART_DIVIDER, _UART_STATUS, _UART_CLOCK = 0x60000000, 0x60000014, 0x6000001C, 0x60000078
_USB_FIFO, _USB_STATE = 0x60043000, 0x60043004
_USB_SEND, _USB_HAS_ROOM, _USB_HAS_DATA, _USB_PACKET = 1 << 0, 1 << 1, 1 << 2, 64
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
# A firmware that polls the UART's status this many times, with no byte sent or received, is waiting for input.
_IDLE_POLLS = 8


class Peripherals:
    """The host is connected to USB-Serial-JTAG if `usb`, and otherwise to the UART, which is never busy sending."""

    def __init__(self, core: Core, *, usb: bool) -> None:
        self.incoming: deque[int] = deque()
        self.outgoing = bytearray()
        self.flash = SpiFlash()
        self._core = core
        self._usb = usb
        self._values = dict(_VALUES_AT_BOOT)
        self._packet = bytearray()
        self._held = bytearray()  # The bytes that the host's USB driver has not yet passed on.
        self._uncollected = False
        self._polls = 0
        core.map_registers(REGISTERS, self._load, self._store)

    @property
    def polls_for_input(self) -> bool:
        return self._polls >= _IDLE_POLLS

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
            raise EdgeError("the start-up code leaves a watchdog running, which would reset a real chip")
        if values[_CACHE_BUSES] & _DATA_BUS_SHUT:
            raise EdgeError("the start-up code turns the cache on without connecting it to the flash")
        entries = [values[_MMU_TABLE + 4 * entry] for entry in range(_MMU_ENTRIES)]
        return {index: page for index, page in enumerate(entries) if not page & _MMU_INVALID}

    def _load(self, address: int) -> int:
        if address == _UART_STATUS:
            self._polls = 0 if self.incoming else self._polls + 1
            if self.polls_for_input:
                self._core.pause()
            return 0 if self._usb else min(len(self.incoming), 127)
        if address == _USB_STATE:
            if self._uncollected:
                self._core.let_pass(10_000)  # Fast-forward through the firmware's wait for a USB host.
                return 0
            return _USB_HAS_ROOM | _USB_HAS_DATA * bool(self._usb and self.incoming)
        if address == (_USB_FIFO if self._usb else _UART_FIFO):
            self._polls = 0
            return self.incoming.popleft() if self.incoming else 0
        return self._values.get(address, 0)

    def _store(self, address: int, value: int) -> None:
        if address == _UART_FIFO:
            self._polls = 0
            if not self._usb:
                self.outgoing.append(value & 0xFF)
        elif address == _USB_FIFO:
            self._packet.append(value & 0xFF)
            if len(self._packet) == _USB_PACKET:
                self._send_packet()
        elif address == _USB_STATE:
            if value & _USB_SEND:
                self._send_packet()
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

    def _send_packet(self) -> None:
        """The host holds back a full packet until a shorter one follows: see usb_serial_jtag_ll_txfifo_flush."""
        self._uncollected = not self._usb
        self._held += self._packet
        if self._usb and len(self._packet) < _USB_PACKET:
            self.outgoing += self._held
            self._held.clear()
        self._packet.clear()

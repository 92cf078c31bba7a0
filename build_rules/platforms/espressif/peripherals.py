"""The ESP32's flash, its cache and its UART, modelled from outside the emulator by watching their registers.

Every other register is plain memory. Addresses and bits: ESP-IDF 5.5.1, soc/esp32/register/soc/.
"""

from collections import deque

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.gdb import Access, Debugger
from build_rules.platforms.espressif.start_up import CACHE_IS_CUT_OFF, WATCHDOG_RUNS
from build_rules.platforms.espressif.xtensa import PAGE, MappedFlash

CACHE_CONTROL = 0x3FF00040
_CACHE_ENABLE, _FLUSH, _FLUSH_DONE = 1 << 3, 1 << 4, 1 << 5
_CACHE_MASKS, _MASK_DROM0 = 0x3FF00044, 1 << 4
_CACHE_STATE, _CACHE_IDLE = 0x3FF003F0, 1 << 7
_SPI0_CACHE_CONTROL, _CACHE_REQUESTS = 0x3FF43050, 1 << 0
_MMU_TABLE, _MMU_INVALID = 0x3FF10000, 1 << 8
_WINDOW, _WINDOW_PAGES = 0x3F400000, 64
# The RTC's watchdog and timer group 0's, and the bit by which each guards a boot from flash.
_WATCHDOGS = {0x3FF4808C: 1 << 10, 0x3FF5F048: 1 << 14}
_CLOCK_SOURCE, _FROM_PLL = 0x3FF48070, 1 << 27

_SPI0_CTRL, _SPI0_CLOCK, _SPI0_USER1, _SPI0_USER2 = 0x3FF43008, 0x3FF43018, 0x3FF43020, 0x3FF43024
FLASH_COMMAND, *_SPI1 = (0x3FF42000 + at for at in (0, 28, 36, 40, 128))
# For each of CTRL's read modes: the flash's command, its data lines, and the clocks from the command to the data
# (Winbond's W25Q32JV data sheet); then the lines that carry the address.
_READ_MODES = {
    1 << 24: (0xEB, 4, 12, 4),
    1 << 20: (0x6B, 4, 32, 1),
    1 << 23: (0xBB, 2, 16, 2),
    1 << 14: (0x3B, 2, 32, 1),
}
_MATRIX_INPUTS, _THROUGH_MATRIX, _FIRST_DATA_PIN = 0x3FF44134, 1 << 7, 7  # The signals Q, D, HD and WP, in a row.

_UART_SEND = 0x60000000
_UART_RECEIVE = 0x3FF40000
UART_POINTERS = 0x3FF40060
_WRITE_POINTER_SHIFT = 13

# In QEMU all memory is RAM. A store to one of these ranges is always a bug. Each start address has a size and a cause.
NO_STORES = {
    0x1000: (_WINDOW - 0x1000, "store outside memory"),  # The firmware itself guards the first page.
    _WINDOW: (_WINDOW_PAGES * PAGE, "store to flash"),
    0x3FF90000: (0x20000, "stack overflow"),  # Just below dram0_0_seg, which starts with the stack.
    0x40080000: (0x20000, "store to code"),
}


class FlashCache:
    """When the firmware turns the cache on, copies the flash pages that its MMU table lists into the data window."""

    def __init__(self, cpu: Debugger, flash: bytes) -> None:
        self._cpu = cpu
        self.flash = MappedFlash(cpu, flash, _WINDOW, (FLASH_COMMAND, *_SPI1))
        cpu.set_word(_CACHE_STATE, _CACHE_IDLE)
        cpu.set_word(_CACHE_MASKS, _MASK_DROM0)
        cpu.write(_MMU_TABLE, _MMU_INVALID.to_bytes(4, "little") * _WINDOW_PAGES)
        for register, running in _WATCHDOGS.items():
            cpu.set_word(register, running)
        cpu.watch(Access.WRITE, CACHE_CONTROL)

    def control_written(self) -> None:
        cpu = self._cpu
        cpu.step_over(Access.WRITE, CACHE_CONTROL)
        control = cpu.word(CACHE_CONTROL)
        cpu.set_word(CACHE_CONTROL, control | _FLUSH_DONE if control & _FLUSH else control & ~_FLUSH_DONE)
        if not control & _CACHE_ENABLE:
            return
        if any(cpu.word(register) & running for register, running in _WATCHDOGS.items()):
            raise EdgeError(WATCHDOG_RUNS)
        if cpu.word(_CACHE_MASKS) & _MASK_DROM0 or not cpu.word(_SPI0_CACHE_CONTROL) & _CACHE_REQUESTS:
            raise EdgeError(CACHE_IS_CUT_OFF)
        reads_well = self._reads_well()
        for index in range(_WINDOW_PAGES):
            if not (page := cpu.word(_MMU_TABLE + 4 * index)) & _MMU_INVALID:
                self.flash.show(index, page, reads_well)

    def _reads_well(self) -> bool:
        """Whether the controller's command, its pins and its count of clocks suit the flash."""
        word = self._cpu.word
        if not (clock := word(_SPI0_CLOCK)):
            return True  # It is as the ROM left it.
        if (mode := word(_SPI0_CTRL) & sum(_READ_MODES)) not in _READ_MODES:
            return False
        command, lines, clocks, address_lines = _READ_MODES[mode]
        mhz = (80 if word(_CLOCK_SOURCE) & _FROM_PLL else 40) / (1 if clock >> 31 else (clock >> 12 & 0x3F) + 1)
        routed = all(word(_MATRIX_INPUTS + 4 * at) == _THROUGH_MATRIX | _FIRST_DATA_PIN + at for at in range(lines))
        address_bits, dummies = (word(_SPI0_USER1) >> 26) + 1, (word(_SPI0_USER1) & 0xFF) + 1
        is_in_step = address_bits // address_lines + dummies == clocks + mhz // 40  # The matrix delays data by 25 ns.
        is_understood = word(_SPI0_USER2) & 0xFFFF == command and (routed or lines == 2)
        return is_in_step and is_understood and self.flash.chip.can_read(quad=lines == 4, mhz=mhz)


class Uart:
    """UART0, a byte at a time. Its transmitter is never busy."""

    def __init__(self, cpu: Debugger) -> None:
        self._cpu = cpu
        self.incoming: deque[int] = deque()
        cpu.watch(Access.WRITE, _UART_SEND)
        cpu.watch(Access.READ, UART_POINTERS)
        cpu.watch(Access.READ, _UART_RECEIVE)

    def serve(self, address: int) -> bytes:
        """Model the access to a register at which the CPU has stopped. Return the byte that it sends, if any."""
        cpu, incoming = self._cpu, self.incoming
        if address == _UART_SEND:
            cpu.step_over(Access.WRITE, address)
            return bytes([cpu.word(address) & 0xFF])
        if address == _UART_RECEIVE:
            cpu.set_word(address, incoming.popleft() if incoming else 0)
        else:
            cpu.set_word(address, min(len(incoming), 127) << _WRITE_POINTER_SHIFT)
        cpu.step_over(Access.READ, address)
        return b""

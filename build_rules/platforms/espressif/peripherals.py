"""The ESP32's flash cache and UART, modelled from outside the emulator by watching their registers.

Every other register is plain memory. Addresses and bits: ESP-IDF 5.5.1, soc/esp32/register/soc/.
"""

from collections import deque

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.gdb import Access, Debugger
from build_rules.platforms.devices.image import ERASED

CACHE_CONTROL = 0x3FF00040
_CACHE_ENABLE, _FLUSH, _FLUSH_DONE = 1 << 3, 1 << 4, 1 << 5
_CACHE_MASKS, _MASK_DROM0 = 0x3FF00044, 1 << 4
_CACHE_STATE, _CACHE_IDLE = 0x3FF003F0, 1 << 7
_SPI0_CACHE_CONTROL, _CACHE_REQUESTS = 0x3FF43050, 1 << 0
_MMU_TABLE, _MMU_INVALID = 0x3FF10000, 1 << 8
_WINDOW, _WINDOW_PAGES, _PAGE = 0x3F400000, 64, 0x10000
# The RTC's watchdog and timer group 0's, and the bit by which each guards a boot from flash.
_WATCHDOGS = {0x3FF4808C: 1 << 10, 0x3FF5F048: 1 << 14}

_UART_SEND = 0x60000000
_UART_RECEIVE = 0x3FF40000
UART_POINTERS = 0x3FF40060
_WRITE_POINTER_SHIFT = 13

# In QEMU all memory is RAM. A store to one of these ranges is always a bug. Each start address has a size and a cause.
NO_STORES = {
    0x1000: (_WINDOW - 0x1000, "store outside memory"),  # The firmware itself guards the first page.
    _WINDOW: (_WINDOW_PAGES * _PAGE, "store to flash"),
    0x3FF90000: (0x20000, "stack overflow"),  # Just below dram0_0_seg, which starts with the stack.
    0x40080000: (0x20000, "store to code"),
}


class FlashCache:
    """When the firmware turns the cache on, copies the flash pages that its MMU table lists into the data window."""

    def __init__(self, cpu: Debugger, flash: bytes) -> None:
        self._cpu = cpu
        self._flash = flash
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
        cpu.unwatch(Access.WRITE, CACHE_CONTROL)
        if any(cpu.word(register) & running for register, running in _WATCHDOGS.items()):
            raise EdgeError("the start-up code leaves a watchdog running, which would reset a real chip")
        if cpu.word(_CACHE_MASKS) & _MASK_DROM0 or not cpu.word(_SPI0_CACHE_CONTROL) & _CACHE_REQUESTS:
            raise EdgeError("the start-up code turns the cache on without connecting it to the flash")
        for index in range(_WINDOW_PAGES):
            if not (page := cpu.word(_MMU_TABLE + 4 * index)) & _MMU_INVALID:
                cpu.write(_WINDOW + index * _PAGE, self._flash[page * _PAGE : (page + 1) * _PAGE].ljust(_PAGE, ERASED))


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

"""Models of the ESP32-S3's ROM routines, and of the flash and the cache that they set up.

Registers are plain memory, which is read when a routine is called. Their addresses and bits are from ESP-IDF 5.5.1,
soc/esp32s3/register/soc/, and the routines' addresses are from its esp_rom/esp32s3/ld/esp32s3.rom.ld.
"""

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.gdb import Access, Debugger
from build_rules.platforms.espressif.chips import ESP32_S3
from build_rules.platforms.espressif.spi_flash import RomSettings
from build_rules.platforms.espressif.start_up import CACHE_IS_CUT_OFF, WATCHDOG_RUNS
from build_rules.platforms.espressif.xtensa import PAGE, MappedFlash

WINDOW = range(0x3C000000, 0x3E000000)
FLASH_COMMAND, *_SPI1 = (0x60002000 + at for at in (0, 24, 32, 36, 88))
_CPU_CLOCK, _SYSTEM_CLOCK, _CRYSTAL_MHZ = 0x600C0010, 0x600C0060, 40
_CACHE_BUSES, _CORE_0_SHUT = 0x600C4004, 1 << 0
_MMU_TABLE, _MMU_INVALID = 0x600C5000, 1 << 14
# The RTC's watchdog and timer group 0's, and the bit by which each guards a boot from flash.
_WATCHDOGS = {0x60008098: 1 << 12, 0x6001F048: 1 << 14}
_SUPER_WATCHDOG, _AUTO_FEED = 0x600080B4, 1 << 31
_VALUES_AT_BOOT = {
    **ESP32_S3.registers,
    **_WATCHDOGS,
    _CACHE_BUSES: 3,
    _SYSTEM_CLOCK: 1,  # Half the crystal's clock, as at reset.
    0x600C4130: 1 << 12,  # The data cache is idle.
    0x6000E040: 1 << 24,  # The PLL has finished its calibration.
}

_SELECT_QUAD_PINS, _SET_FLASH_CLOCK, _SET_READ_MODE = 0x40000A68, 0x40000A98, 0x40000AA4
_ENABLE_CACHE, _WRITE_ANALOGUE_BITS = 0x40001890, 0x40005D6C
# They disable, suspend, resume and size the cache, note the CPU's clock, set a pad's drive, read the eFuses that move
# the flash's pads, and write a register of the PLL. Each routine returns 0.
_WITHOUT_EFFECT = (
    *(0x40001884, 0x400018B4, 0x400018C0, 0x40001A28, 0x40001A4C),
    *(0x40001B18, 0x40001F74, 0x40001FA4, 0x40005D60),
)


class Rom:
    def __init__(self, cpu: Debugger, flash: bytes, mailbox: int) -> None:
        """For each call, c/entries.S stores six arguments after `mailbox`, and then the routine's address in it."""
        self.analogue: dict[tuple[int, int], int] = {}  # The last field written to each block and register.
        self._cpu, self._mailbox, self._settings = cpu, mailbox, RomSettings()
        self.flash = MappedFlash(cpu, flash, WINDOW.start, (FLASH_COMMAND, *_SPI1))
        for register, value in _VALUES_AT_BOOT.items():
            cpu.set_word(register, value)
        cpu.write(_MMU_TABLE, _MMU_INVALID.to_bytes(4, "little") * (len(WINDOW) // PAGE))
        cpu.watch(Access.WRITE, mailbox)

    @property
    def cpu_mhz(self) -> float:
        source = self._cpu.word(_SYSTEM_CLOCK)
        if source >> 10 & 3:
            return 80 * ((self._cpu.word(_CPU_CLOCK) & 3) + 1)
        return _CRYSTAL_MHZ / ((source & 0x3FF) + 1)

    def call(self) -> int | None:
        """Carry out the routine that the firmware has called. Return its address if there is no model of it."""
        self._cpu.step_over(Access.WRITE, self._mailbox)
        routine, *arguments = self._cpu.words(self._mailbox, 7)
        if routine == _ENABLE_CACHE:
            self._map_flash()
        elif routine == _SET_FLASH_CLOCK:
            self._settings.set_clock(*arguments[:2])
        elif routine == _SET_READ_MODE:
            self._settings.mode = arguments[0]
        elif routine == _SELECT_QUAD_PINS:
            self._settings.has_quad_pins = True
        elif routine == _WRITE_ANALOGUE_BITS:
            self.analogue[arguments[0], arguments[2]] = arguments[5]
        elif routine not in _WITHOUT_EFFECT:
            return routine
        return None

    def _map_flash(self) -> None:
        cpu = self._cpu
        if any(cpu.word(each) & runs for each, runs in _WATCHDOGS.items()) or ~cpu.word(_SUPER_WATCHDOG) & _AUTO_FEED:
            raise EdgeError(WATCHDOG_RUNS)
        if cpu.word(_CACHE_BUSES) & _CORE_0_SHUT:
            raise EdgeError(CACHE_IS_CUT_OFF)
        reads_well = self._settings.suit(self.flash.chip, self.cpu_mhz)
        for index, page in enumerate(cpu.words(_MMU_TABLE, len(WINDOW) // PAGE)):
            if not page & _MMU_INVALID:
                self.flash.show(index, page, reads_well)

"""A 32-bit core in Unicorn, which counts its instructions and can stop after a given number of them."""

import ctypes
from collections.abc import Callable

import unicorn
from unicorn.unicorn_py3.unicorn import uclib

from build_rules.platforms.timing.meter import Meter
from build_rules.tools.built_tools import InstructionCounter

GRAIN = 0x1000  # Unicorn maps memory in multiples of this.
READ_WRITE = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE


class _Counter(ctypes.Structure):
    """As in tools/c/counter.c."""

    _fields_ = (
        ("instructions", ctypes.c_uint64),
        ("limit", ctypes.c_uint64),
        ("paused_at", ctypes.c_uint32),
        ("stop", ctypes.c_void_p),
        ("code", ctypes.c_void_p),
        ("start", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("known", ctypes.c_void_p),
        ("meter", ctypes.c_void_p),
        ("block_end", ctypes.c_uint32),
        ("illegal_at", ctypes.c_uint32),
        ("read_register", ctypes.c_void_p),
        ("write_register", ctypes.c_void_p),
    )


class UnicornCore:
    """Only the instructions in `code` count, and that memory cannot be written by the program.

    `encoding` is "riscv", "thumb" or "armv6m", and selects the hooks of tools/c/counter.c.
    """

    def __init__(self, uc: unicorn.Uc, encoding: str, code: range, contents: bytes) -> None:
        self.pc = code.start
        self.asleep = False
        self._uc, self._encoding = uc, encoding
        uc.ctl_exits_enabled(True)  # Otherwise some address would end the run.
        self.map(code, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC, contents)

        self._library = ctypes.CDLL(str(InstructionCounter().library()))
        self._tables = ctypes.create_string_buffer(contents, len(code)), ctypes.create_string_buffer(2 * len(code))
        self._counter = counter = _Counter(start=code.start, size=len(code))
        counter.code, counter.known = map(ctypes.addressof, self._tables)
        calls = (uclib.uc_emu_stop, uclib.uc_reg_read, uclib.uc_reg_write)
        counter.stop, counter.read_register, counter.write_register = (ctypes.cast(f, ctypes.c_void_p) for f in calls)
        self._hook(unicorn.UC_HOOK_BLOCK, "block", range(1 << 32))
        self._load_hooks: list[ctypes.c_size_t] = []

    def _hook(self, kind: int, event: str, addresses: range) -> ctypes.c_size_t:
        """The binding's own hook_add would wrap the function in Python."""
        handle = ctypes.c_size_t()
        status = uclib.uc_hook_add(
            self._uc._uch,
            ctypes.byref(handle),
            kind,
            ctypes.cast(self._library[f"{self._encoding}_{event}"], ctypes.c_void_p),
            ctypes.c_void_p(ctypes.addressof(self._counter)),
            ctypes.c_uint64(addresses[0]),
            ctypes.c_uint64(addresses[-1]),
        )
        assert status == unicorn.UC_ERR_OK
        return handle

    def feed(self, meter: Meter) -> None:
        """Start or stop feeding the meter, as it asks. A hook on any load slows them all."""
        if meter.is_on == bool(self._load_hooks):
            return
        self._counter.meter = ctypes.addressof(ctypes.c_char.from_buffer(meter.memory)) if meter.is_on else None
        while self._load_hooks:
            uclib.uc_hook_del(self._uc._uch, self._load_hooks.pop())
        for addresses in filter(None, (meter.flash, meter.layer_times)) if meter.is_on else ():
            self._load_hooks.append(self._hook(unicorn.UC_HOOK_MEM_READ, "load", addresses))
        self._uc.ctl_flush_tb()

    @property
    def instructions(self) -> int:
        return int(self._counter.instructions)

    def let_pass(self, instructions: int) -> None:
        """Advance the instruction count, as if the program had run a delay loop."""
        self._counter.instructions += instructions

    def map(self, addresses: range, access: int, contents: bytes = b"") -> None:
        self._uc.mem_map(addresses.start, len(addresses), access)
        self._uc.mem_write(addresses.start, contents)

    def map_registers(self, addresses: range, load: Callable[[int], int], store: Callable[[int, int], None]) -> None:
        self._uc.mmio_map(
            addresses.start,
            len(addresses),
            lambda uc, offset, size, data: load(addresses.start + offset),
            None,
            lambda uc, offset, size, value, data: store(addresses.start + offset, value),
            None,
        )

    def unmap(self, addresses: range) -> None:
        self._uc.mem_unmap(addresses.start, len(addresses))

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._uc.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self._uc.mem_write(address, data)

    def pause(self) -> None:
        """End the run after the current basic block. The model of a register calls this."""
        self._counter.limit = 0

    def _execute(self, start: int, instructions: int) -> int:
        """Run about this many instructions. Return the address at which to go on, or 0 if something else ended it."""
        self._counter.paused_at = self._counter.illegal_at = 0
        self._counter.limit = self.instructions + instructions
        self._uc.emu_start(start, 0)
        return int(self._counter.paused_at)

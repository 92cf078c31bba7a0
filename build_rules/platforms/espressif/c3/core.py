"""An RV32IMC core in Unicorn, which counts its instructions and can stop after a given number of them."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import unicorn
from unicorn import riscv_const as registers
from unicorn.unicorn_py3.unicorn import uclib

from build_rules.platforms.devices import riscv
from build_rules.platforms.timing.meter import Meter
from build_rules.tools.built_tools import InstructionCounter

# Values of mcause.
FETCH_FAULT, ILLEGAL_INSTRUCTION, BREAKPOINT, LOAD_FAULT, STORE_FAULT = 1, 2, 3, 5, 7

_ACCESS_FAULTS = {
    unicorn.UC_MEM_FETCH_UNMAPPED: FETCH_FAULT,
    unicorn.UC_MEM_FETCH_PROT: FETCH_FAULT,
    unicorn.UC_MEM_READ_UNMAPPED: LOAD_FAULT,
    unicorn.UC_MEM_READ_PROT: LOAD_FAULT,
    unicorn.UC_MEM_WRITE_UNMAPPED: STORE_FAULT,
    unicorn.UC_MEM_WRITE_PROT: STORE_FAULT,
}
_EBREAKS = (b"\x02\x90", b"\x73\x00\x10\x00")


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
    )


@dataclass(frozen=True)
class Trap:
    """An exception of the instruction at the core's `pc`."""

    cause: int
    address: int = 0


class Core:
    """Only the instructions in `code` count, and that memory cannot be written by the program."""

    def __init__(self, code: range, contents: bytes) -> None:
        self.pc = code.start
        self.asleep = False
        self._trap: Trap | None = None
        self._uc = uc = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        uc.ctl_set_cpu_model(registers.UC_CPU_RISCV32_SIFIVE_E31)  # Like the chip's, it has no FPU.
        uc.ctl_exits_enabled(True)  # Otherwise some address would end the run.
        self.map(code, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC, contents)
        uc.hook_add(unicorn.UC_HOOK_INTR, self._raised)
        uc.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._refused)

        self._library = ctypes.CDLL(str(InstructionCounter().library()))
        self._tables = ctypes.create_string_buffer(contents, len(code)), ctypes.create_string_buffer(2 * len(code))
        self._counter = _Counter(stop=ctypes.cast(uclib.uc_emu_stop, ctypes.c_void_p), start=code.start, size=len(code))
        self._counter.code, self._counter.known = map(ctypes.addressof, self._tables)
        self._hook(unicorn.UC_HOOK_BLOCK, "count_block", range(1 << 32))
        self._load_hooks: list[ctypes.c_size_t] = []

    def _hook(self, kind: int, function: str, addresses: range) -> ctypes.c_size_t:
        """The binding's own hook_add would wrap the function in Python."""
        handle = ctypes.c_size_t()
        status = uclib.uc_hook_add(
            self._uc._uch,
            ctypes.byref(handle),
            kind,
            ctypes.cast(self._library[function], ctypes.c_void_p),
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
        for addresses in (meter.flash, meter.layer_times) if meter.is_on else ():
            self._load_hooks.append(self._hook(unicorn.UC_HOOK_MEM_READ, "count_load", addresses))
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

    def __getitem__(self, number: int) -> int:
        return int(self._uc.reg_read(registers.UC_RISCV_REG_X0 + number))

    def __setitem__(self, number: int, value: int) -> None:
        if number:
            self._uc.reg_write(registers.UC_RISCV_REG_X0 + number, value & 0xFFFFFFFF)

    def run(self, instructions: int) -> Trap | None:
        """Run for about this many instructions, or until a trap, a `pause` or a WFI."""
        self._trap, self._counter.paused_at = None, 0
        self._counter.limit = self.instructions + instructions
        try:
            self._uc.emu_start(self.pc, 0)
        except unicorn.UcError:
            if self._trap is None:
                self.pc = self._uc.reg_read(registers.UC_RISCV_REG_PC)
                self._trap = Trap(BREAKPOINT if self.read(self.pc, 4).startswith(_EBREAKS) else ILLEGAL_INSTRUCTION)
        if self._trap is None:
            self.pc, self.asleep = self._counter.paused_at, not self._counter.paused_at
        return self._trap

    def pause(self) -> None:
        """End the run after the current basic block. The model of a register calls this."""
        self._counter.limit = 0

    def enter_handler(self, trap: Trap) -> bool:
        """Do what the hardware does on an exception, unless the program has named no handler."""
        self._uc.reg_write(registers.UC_RISCV_REG_MCAUSE, trap.cause)
        self._uc.reg_write(registers.UC_RISCV_REG_MEPC, self.pc)
        self._uc.reg_write(registers.UC_RISCV_REG_MTVAL, trap.address)
        vector = self._uc.reg_read(registers.UC_RISCV_REG_MTVEC) & ~3
        self.pc = vector or self.pc
        return bool(vector)

    def _raised(self, uc: unicorn.Uc, cause: int, data: object) -> None:
        self.pc = uc.reg_read(registers.UC_RISCV_REG_PC) - 4  # Unicorn has already advanced it.
        self._trap = Trap(cause, self._address_accessed() if cause in (LOAD_FAULT, STORE_FAULT) else self.pc)
        uc.emu_stop()

    def _address_accessed(self) -> int:
        """Decode the address of the load or store at `pc`. Unicorn does not report it for a PMP fault."""
        transfer = riscv.decode(int.from_bytes(self.read(self.pc, 4), "little"))
        return (self[transfer.base] + transfer.offset) & 0xFFFFFFFF if transfer else 0

    def _refused(self, uc: unicorn.Uc, access: int, address: int, size: int, value: int, data: object) -> bool:
        if self._trap is None:
            cause = _ACCESS_FAULTS[access]
            self.pc = address if cause == FETCH_FAULT else uc.reg_read(registers.UC_RISCV_REG_PC)
            self._trap = Trap(cause, address)
        return False

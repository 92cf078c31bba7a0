"""An RV32IMC core in Unicorn, and its exceptions."""

from dataclasses import dataclass

import unicorn
from unicorn import riscv_const as registers

from build_rules.platforms.devices import riscv
from build_rules.platforms.devices.unicorn_core import UnicornCore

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


@dataclass(frozen=True)
class Trap:
    """An exception of the instruction at the core's `pc`."""

    cause: int
    address: int = 0


class Core(UnicornCore):
    def __init__(self, code: range, contents: bytes) -> None:
        uc = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
        uc.ctl_set_cpu_model(registers.UC_CPU_RISCV32_SIFIVE_E31)  # Like the chip's, it has no FPU.
        super().__init__(uc, "riscv", code, contents)
        self._trap: Trap | None = None
        uc.hook_add(unicorn.UC_HOOK_INTR, self._raised)
        uc.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._refused)

    def __getitem__(self, number: int) -> int:
        return int(self._uc.reg_read(registers.UC_RISCV_REG_X0 + number))

    def __setitem__(self, number: int, value: int) -> None:
        if number:
            self._uc.reg_write(registers.UC_RISCV_REG_X0 + number, value & 0xFFFFFFFF)

    def run(self, instructions: int) -> Trap | None:
        """Run for about this many instructions, or until a trap, a `pause` or a WFI."""
        self._trap = None
        try:
            paused_at = self._execute(self.pc, instructions)
        except unicorn.UcError:
            if self._trap is None:
                self.pc = self._uc.reg_read(registers.UC_RISCV_REG_PC)
                self._trap = Trap(BREAKPOINT if self.read(self.pc, 4).startswith(_EBREAKS) else ILLEGAL_INSTRUCTION)
        if self._trap is None:
            self.pc, self.asleep = paused_at, not paused_at
        return self._trap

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

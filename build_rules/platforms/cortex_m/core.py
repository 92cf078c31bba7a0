"""A Cortex-M core in Unicorn, with the system registers that firmware needs: the cycle counters and the fault status.

Addresses and bits are from Arm's CMSIS 6, Core/Include/core_cm4.h. Interrupts and the MPU are not modelled.
"""

import struct
from dataclasses import dataclass

import unicorn
from unicorn import arm_const as registers

from build_rules.platforms.devices.unicorn_core import UnicornCore

R0, R1, SP, LR = (getattr(registers, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "SP", "LR"))
_FRAME = tuple(getattr(registers, f"UC_ARM_REG_{name}") for name in ("R0", "R1", "R2", "R3", "R12", "LR"))
_SYSTEM = range(0xE0000000, 0xE0010000)
_DWT_CTRL, _CYCCNT, _CFSR, _BFAR, _DEMCR = 0xE0001000, 0xE0001004, 0xE000ED28, 0xE000ED38, 0xE000EDFC
_SYSTICK_CTRL, _SYSTICK_LOAD, _SYSTICK_VAL, _COUNTS_CYCLES = 0xE000E010, 0xE000E014, 0xE000E018, 0b101
_CYCCNTENA, _TRCENA = 1 << 0, 1 << 24
_HARD_FAULT = 3

# Values of CFSR.
BAD_FETCH, _BAD_ACCESS, _UNDEFINED, _NOT_THUMB, _UNALIGNED = 1 << 8, 1 << 9 | 1 << 15, 1 << 16, 1 << 17, 1 << 24
_FETCHES = (unicorn.UC_MEM_FETCH_UNMAPPED, unicorn.UC_MEM_FETCH_PROT)
_EXCEPTIONS = {3: BAD_FETCH, 4: _UNALIGNED, 17: _UNDEFINED, 18: _NOT_THUMB}  # By QEMU's numbers, in target/arm/cpu.h.
_THUMB_STATE = 1 << 24


@dataclass(frozen=True)
class Fault:
    """An exception of the instruction at the core's `pc`."""

    status: int
    address: int = 0


class Core(UnicornCore):
    """A Cortex-M4, or an M0, which has the instructions of an M0+. `vectors` is the table's offset in the flash."""

    def __init__(self, flash: range, contents: bytes, vectors: int, *, is_m0: bool) -> None:
        uc = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        uc.ctl_set_cpu_model(registers.UC_CPU_ARM_CORTEX_M0 if is_m0 else registers.UC_CPU_ARM_CORTEX_M4)
        super().__init__(uc, "armv6m" if is_m0 else "thumb", flash, contents)
        self._is_m0 = is_m0
        self._vectors: tuple[int, ...] = struct.unpack_from("<4I", contents, vectors)
        self[SP], self.pc = self._vectors[0], self._vectors[1] & ~1
        self._fault: Fault | None = None
        self._system: dict[int, int] = {}
        self._counter_origin = self._tick_origin = 0
        self.in_handler = self.counter_was_read = False
        self.map_registers(_SYSTEM, self._load, self._store)
        uc.hook_add(unicorn.UC_HOOK_INTR, self._raised)
        uc.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._refused)

    def __getitem__(self, register: int) -> int:
        return int(self._uc.reg_read(register))

    def __setitem__(self, register: int, value: int) -> None:
        self._uc.reg_write(register, value)

    def run(self, instructions: int) -> Fault | None:
        """Run for about this many instructions, or until a fault, a `pause` or a WFI."""
        self._fault = None
        try:
            paused_at = self._execute(self.pc | 1, instructions)
        except unicorn.UcError:
            self._note(Fault(_UNDEFINED if self[registers.UC_ARM_REG_XPSR] & _THUMB_STATE else _NOT_THUMB))
        if self._counter.illegal_at:
            self._note(Fault(_UNDEFINED), self._counter.illegal_at)
        if self._fault is None:
            self.pc, self.asleep = paused_at, not paused_at
        return self._fault

    def enter_handler(self, fault: Fault) -> bool:
        """Do what the hardware does on a HardFault, unless the stack has no room for that."""
        frame = struct.pack("<8I", *map(self.__getitem__, _FRAME), self.pc, _THUMB_STATE * (fault.status != _NOT_THUMB))
        stack = self[SP] - len(frame) & 0xFFFFFFF8
        try:
            self.write(stack, frame)
        except unicorn.UcError:
            return False
        self._system |= {_CFSR: fault.status, _BFAR: fault.address}
        self[registers.UC_ARM_REG_CPSR] &= ~0x0600FC00  # The fault may have come inside an IT block.
        self[SP], self.pc, self.in_handler = stack, self._vectors[_HARD_FAULT] & ~1, True
        return True

    def _load(self, address: int) -> int:
        if (
            address == _CYCCNT
            and self._load(_DEMCR) & _TRCENA
            and self._load(_DWT_CTRL) & _CYCCNTENA
            and not self._is_m0
        ):
            self.counter_was_read = True
            return self.instructions - self._counter_origin & 0xFFFFFFFF
        if address == _SYSTICK_VAL and self._load(_SYSTICK_CTRL) & _COUNTS_CYCLES == _COUNTS_CYCLES:
            self.counter_was_read = True
            return (self._tick_origin - self.instructions) % ((self._load(_SYSTICK_LOAD) & 0xFFFFFF) + 1)
        return self._system.get(address, 0)

    def _store(self, address: int, value: int) -> None:
        self._system[address] = value
        if address == _CYCCNT:
            self._counter_origin = self.instructions - value
        elif address == _SYSTICK_VAL:
            self._tick_origin = self.instructions

    def _note(self, fault: Fault, pc: int | None = None) -> None:
        if self._fault is None:
            self._fault, self.pc = fault, self[registers.UC_ARM_REG_PC] if pc is None else pc

    def _raised(self, uc: unicorn.Uc, number: int, data: object) -> None:
        self._note(Fault(_EXCEPTIONS.get(number, 0)))
        uc.emu_stop()

    def _refused(self, uc: unicorn.Uc, access: int, address: int, size: int, value: int, data: object) -> bool:
        if access in _FETCHES:
            self._note(Fault(BAD_FETCH), address)
        else:
            self._note(Fault(_BAD_ACCESS, address))
        return False

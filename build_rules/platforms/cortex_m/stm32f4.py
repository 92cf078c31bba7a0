"""Models of an STM32F4's USARTs, clocks and TIM2, detailed enough to catch a firmware's mistakes.

Every other register is plain memory. Addresses and bits are from ST's cmsis_device_f4, Include/stm32f446xx.h.
"""

from contextlib import AbstractContextManager, nullcontext

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.emulator import CortexM, Peripherals
from build_rules.platforms.timing.meter import Meter
from build_rules.project.board import Board

_RCC_CR, _PLLCFGR, _CFGR, _APB1ENR, _APB2ENR = (0x40023800 + offset for offset in (0, 4, 8, 0x40, 0x44))
_HSI_ON, _HSE_ON, _PLL_ON, _PLL_FROM_HSE, _FROM_PLL, _HSI_MHZ = 1 << 0, 1 << 16, 1 << 24, 1 << 22, 2, 16
_PWR_CR, _PWR_CSR, _VOLTAGE_READY, _OVER_DRIVE = 0x40007000, 0x40007004, 1 << 14, 3 << 16
_FLASH_ACR = 0x40023C00
_TIM2_CR1, _TIM2_CNT, _TIM2_PSC = 0x40000000, 0x40000024, 0x40000028

# The bit that gives each USART its clock.
_USARTS = {
    0x40011000: (_APB2ENR, 4),
    0x40004400: (_APB1ENR, 17),
    0x40004800: (_APB1ENR, 18),
    0x40004C00: (_APB1ENR, 19),
    0x40005000: (_APB1ENR, 20),
    0x40011400: (_APB2ENR, 5),
}
_SR, _DR, _BRR, _CR1 = 0, 4, 8, 12
_RECEIVED, _SENT = 1 << 5, 3 << 6
_RECEIVES, _SENDS, _ENABLED = 1 << 2, 1 << 3, 1 << 13
# A firmware that polls a USART's status this many times, with no byte sent or received, is waiting for input.
_IDLE_POLLS = 8


class Stm32F4(Peripherals):
    """The host is connected to every USART that is switched on. None is ever busy sending."""

    _polls = 0

    @property
    def cpu_mhz(self) -> float | None:
        """None if the clock comes from a crystal, which only the board knows."""
        source, pll = self.load(_CFGR) & 3, self.load(_PLLCFGR)
        if source != _FROM_PLL or pll & _PLL_FROM_HSE:
            return None if source else _HSI_MHZ
        return _HSI_MHZ / max(pll & 0x3F, 1) * (pll >> 6 & 0x1FF) / (2 + 2 * (pll >> 16 & 3))

    @property
    def apb1_divider(self) -> int:
        return 1 << max((self.load(_CFGR) >> 10 & 7) - 3, 0)

    def load(self, address: int) -> int:
        value, usart = super().load(address), address & ~0x3FF
        if usart in _USARTS and address - usart == _SR:
            has_input = bool(self.incoming) and self._usart_does(usart, _RECEIVES)
            self._count_poll(0 if has_input else self._polls + 1)
            return _SENT | _RECEIVED * has_input
        if usart in _USARTS and address - usart == _DR:
            self._count_poll(0)
            return self.incoming.popleft() if self.incoming else 0
        if address == _RCC_CR:  # Each oscillator is ready at once. That bit follows the one that switches it on.
            return value | _HSI_ON | ((value | _HSI_ON) & (_HSI_ON | _HSE_ON | _PLL_ON)) << 1
        if address == _CFGR:
            return value & ~0xC | (value & 3) << 2
        if address == _PWR_CSR:
            return _VOLTAGE_READY | self.load(_PWR_CR) & _OVER_DRIVE
        if address == _TIM2_CNT and self.load(_TIM2_CR1) & self.load(_APB1ENR) & 1:
            return self._core.instructions // max(self.apb1_divider // 2, 1) // (self.load(_TIM2_PSC) + 1) & 0xFFFFFFFF
        return value

    def store(self, address: int, value: int) -> None:
        super().store(address, value)
        if address - _DR in _USARTS:
            self._count_poll(0)
            if self._usart_does(address - _DR, _SENDS):
                self.outgoing.append(value & 0xFF)
        elif address == _CFGR:
            self._check_clock()

    def _count_poll(self, polls: int) -> None:
        self._polls, self.polls_for_input = polls, polls >= _IDLE_POLLS
        if self.polls_for_input:
            self._core.pause()

    def _usart_does(self, usart: int, direction: int) -> bool:
        enables, bit = _USARTS[usart]
        is_set_up = self.load(enables) >> bit & 1 and self.load(usart + _BRR)
        return bool(is_set_up) and self.load(usart + _CR1) & (_ENABLED | direction) == _ENABLED | direction

    def _check_clock(self) -> None:
        """No chip of the family allows more. An F446 needs a wait state for each 30 MHz, and has 45 MHz on APB1."""
        mhz = self.cpu_mhz or 0
        mistakes = {
            "too few wait states for the flash": mhz > 32 * ((self.load(_FLASH_ACR) & 0xF) + 1),
            "no over-drive": mhz > 168 and self.load(_PWR_CR) & _OVER_DRIVE != _OVER_DRIVE,
            "APB1 too fast": mhz / self.apb1_divider > 50,
        }
        if made := [mistake for mistake, is_made in mistakes.items() if is_made]:
            what = f"the start-up code switches to {mhz:g} MHz with {' and '.join(made)}"
            raise EdgeError(what, fix="compare it with clock.c of the shipped board nucleo-f446re")


def boot(
    flash: bytes, board: Board, *, exact_uart: bool, meter: Meter | None = None
) -> AbstractContextManager[CortexM]:
    return nullcontext(CortexM(flash, board, Stm32F4, meter, exact_uart=exact_uart))

"""Turns the work that the meter found into time, at a target's clocks and at the board's faster ones."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from build_rules.base.duration import Faster
from build_rules.platforms.timing.meter import Work
from build_rules.platforms.timing.processors import Processor
from build_rules.project.board import Board, Speed


@dataclass(frozen=True)
class Estimator:
    processor: Processor
    board: Board
    speed: Speed

    def flash_microseconds(self, work: Work) -> float:
        cache, speed = self.processor.cache, self.speed
        if cache and cache.wait_state_mhz:
            return work.misses * ((speed.cpu_mhz - 1) // cache.wait_state_mhz) / speed.cpu_mhz
        if cache and cache.miss_cycles:
            return work.misses * cache.miss_cycles / speed.cpu_mhz
        if not (cache and cache.clocks and speed.flash_mhz):
            return 0
        mhz = speed.flash_mhz * min(speed.cpu_mhz / cache.bus_mhz, 1)
        return work.misses * cache.clocks.get(speed.flash_mode or "", max(cache.clocks.values())) / mhz

    def microseconds(self, work: Work) -> float:
        return round(work.cycles / self.speed.cpu_mhz + self.flash_microseconds(work), 3)

    def cycles(self, work: Work) -> int:
        """With the waits for flash."""
        return work.cycles + round(self.flash_microseconds(work) * self.speed.cpu_mhz)

    def faster(self, work: Work) -> Iterator[Faster]:
        """The time with the board's fastest CPU clock, and then with its fastest flash too, where these gain."""
        board = self.board
        fastest: list[dict[str, int | str]] = [{"cpu_mhz": max(board.cpu_mhz)}]
        if (cache := self.processor.cache) and cache.clocks and board.flash_modes and board.flash_mhz:
            mode = min(board.flash_modes, key=cache.clocks.__getitem__)
            fastest.append(fastest[0] | {"flash_mode": mode, "flash_mhz": max(board.flash_mhz)})
        best = self.microseconds(work)
        for settings in fastest:
            microseconds = Estimator(self.processor, board, replace(self.speed, **settings)).microseconds(work)
            if microseconds < 0.99 * best:
                changed = {key: value for key, value in settings.items() if value != getattr(self.speed, key)}
                yield Faster(changed, best := microseconds)

"""An estimate of the time that one inference takes, as verify.json holds it and as it is put into words."""

import json

from msgspec import Struct


def milliseconds(microseconds: float) -> str:
    """Three significant digits, but no exponent."""
    return f"{microseconds / 1000:,.0f} ms" if microseconds >= 99_950 else f"{max(microseconds, 0.1) / 1000:.3g} ms"


class Faster(Struct, frozen=True):
    settings: dict[str, int | str]  # The keys to set in the target's file.
    microseconds: float

    def __str__(self) -> str:
        settings = ", ".join(f"{key} = {json.dumps(value)}" for key, value in self.settings.items())
        return f"{settings} for an estimated {milliseconds(self.microseconds)}"


class Estimate(Struct, frozen=True, kw_only=True):
    microseconds: float
    cpu_mhz: int
    flash_mode: str | None  # This and the next are None if the chip does not run from flash.
    flash_mhz: int | None
    cycles: int  # With the waits for flash.
    cache_misses: int
    flash_microseconds: float  # The part of the time that those take.
    leaves_out: str | None
    faster: tuple[Faster, ...]

    def __str__(self) -> str:
        left_out = f", without {self.leaves_out}" if self.leaves_out else ""
        return f"an estimated {milliseconds(self.microseconds)} at {self.cpu_mhz} MHz{left_out}"

    @property
    def advice(self) -> list[str]:
        return [f"set {each}" for each in self.faster]

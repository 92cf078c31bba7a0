"""The sections and regions of a link, in the same form for an ELF file and a map."""

from msgspec import Struct

GUARD_BYTES = 64  # On each side of an arena, as in firmware/apps/builtin/edge_model.h.


class Bounds(Struct, frozen=True):
    """A line of a linker script's MEMORY block."""

    name: str
    origin: int
    length: int
    attributes: str = ""  # Such as "rx".

    @property
    def end(self) -> int:
        return self.origin + self.length


class Symbol(Struct, frozen=True):
    name: str
    address: int
    size: int  # 0 for a label, or if a map does not give the size.


class Piece(Struct, frozen=True):
    """An input section."""

    name: str  # Empty for data that the script itself emits, with LONG and the like.
    address: int
    size: int
    file: str  # `libc.a(abort.o)` for the member of an archive.


class Output(Struct, frozen=True, kw_only=True):
    """An output section that takes up memory."""

    name: str
    address: int
    load_address: int
    size: int  # 0 for .tbss, which is only a template for each thread's copy.
    stored: bool  # Whether its contents are in the image. False for .bss and NOLOAD.
    guessed: bool = False  # Whether `stored` is a guess. A map has no section flags.
    alignment: int = 0  # 0 where it is not known.
    pieces: tuple[Piece, ...] = ()  # In order of address, with no overlap.
    symbols: tuple[Symbol, ...] = ()


class Layout(Struct, frozen=True):
    sections: tuple[Output, ...]  # In the order of the script.
    regions: tuple[Bounds, ...] = ()  # Only GNU ld's maps have them.
    values: dict[str, int] = {}  # The values of the symbols that a script may use.

"""What a link laid out, in one form whether an ELF file or a map tells it."""

from msgspec import Struct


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
    size: int  # 0 for a label, and where a map does not say.


class Piece(Struct, frozen=True):
    """An input section."""

    name: str  # Empty for the data of a script's own LONG and the like.
    address: int
    size: int
    file: str  # `libc.a(abort.o)` for the member of an archive.


class Output(Struct, frozen=True, kw_only=True):
    """An output section that takes up memory."""

    name: str
    address: int
    load_address: int
    size: int  # 0 for .tbss, which is only a pattern for each thread's copy.
    stored: bool  # Whether its contents are in the image; not so for .bss and NOLOAD.
    guessed: bool = False  # Whether `stored` is only likely. A map has no flags.
    alignment: int = 0  # 0 where it is not known.
    pieces: tuple[Piece, ...] = ()  # In order of address, and apart.
    symbols: tuple[Symbol, ...] = ()


class Layout(Struct, frozen=True):
    sections: tuple[Output, ...]  # In the order of the script.
    regions: tuple[Bounds, ...] = ()  # Only GNU ld's maps have them.
    values: dict[str, int] = {}  # Of the symbols that a script may use.

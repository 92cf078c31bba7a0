"""A virtual chip's bootloader: a folder that takes a UF2 file as the drive of an RP2040's ROM does."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.platforms.cortex_m.uf2.image import BLOCK, FIRST_WORDS, LAST_WORD, PAGE_BYTES
from build_rules.platforms.devices.image import ERASED
from build_rules.project.board import Chip

_SECTOR_BYTES = 4096


@dataclass(frozen=True)
class Bootloader:
    chip: Chip

    @contextmanager
    def serve(self, flash: bytearray) -> Iterator[str]:
        """Yield the folder. Afterwards, write the pages that it has got, with the first at the start of the flash."""
        with tempfile.TemporaryDirectory() as folder:
            yield folder
            pages = self._pages(b"".join(file.read_bytes() for file in Path(folder).iterdir()))
        origin = min(pages)
        for offset, page in sorted((address - origin, page) for address, page in pages.items()):
            if offset % _SECTOR_BYTES == 0:
                flash[offset : offset + _SECTOR_BYTES] = ERASED * _SECTOR_BYTES
            flash[offset : offset + PAGE_BYTES] = page

    def _pages(self, contents: bytes) -> dict[int, bytes]:
        pages, expected = {}, 1
        for *first, address, size, _, count, family, data, last in BLOCK.iter_unpack(contents):
            if (*first, size, family, last) == (*FIRST_WORDS, PAGE_BYTES, self.chip.uf2_family, LAST_WORD):
                pages[address], expected = data[:size], count
        if len(pages) != expected:
            raise EdgeError("the virtual chip has not got a whole UF2 file of its family", fix="flash it again")
        return pages

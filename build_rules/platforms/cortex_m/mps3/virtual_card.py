"""A virtual board's SD card, and the controller that loads the ITCM from it."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from build_rules.platforms.devices.image import ERASED
from build_rules.project.board import Chip

_LIST = "MB/HBI0309C/AN547/images.txt"


def files_of(chip: Chip) -> dict[str, str]:
    """Those files of a new card that the flasher reads."""
    return {"MB/HBI0309C/board.txt": "APPFILE: AN547\\an547.txt\n", _LIST: "[IMAGES]\nTOTALIMAGES: 0\n"}


@contextmanager
def serve(files: dict[str, str], flash: bytearray) -> Iterator[str]:
    """Yield the folder that is the card. Afterwards the flash holds the images that the card lists."""
    with tempfile.TemporaryDirectory() as folder:
        card = Path(folder)
        (card / "SOFTWARE").mkdir()
        (card / _LIST).parent.mkdir(parents=True)
        for name, text in files.items():
            (card / name).write_text(text, encoding="ascii")
        yield folder
        settings = dict(re.findall(r"(?m)^(\w+): *(\S+)", (card / _LIST).read_text(encoding="ascii")))
        flash[:] = ERASED * len(flash)
        for image in (f"IMAGE{number}" for number in range(int(settings["TOTALIMAGES"]))):
            data = card.joinpath(*PureWindowsPath(settings[f"{image}FILE"]).parts[1:]).read_bytes()
            address = int(settings[f"{image}ADDRESS"], 16)
            flash[address : address + len(data)] = data

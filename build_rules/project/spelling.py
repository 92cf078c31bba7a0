"""An accented letter has two spellings in Unicode: keyboards type one, and files from macOS often have the other."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def look_alike(word: str, choices: Iterable[str]) -> str | None:
    """The one choice that is the same text, however it is spelt."""
    found = [choice for choice in choices if composed(choice) == composed(word)]
    return found[0] if len(found) == 1 else None


def spelt_as_on_disk(path: Path) -> Path:
    if str(path).isascii() or os.path.lexists(path) or not path.name:
        return path
    folder = spelt_as_on_disk(path.parent)
    try:
        return folder / (look_alike(path.name, os.listdir(folder)) or path.name)
    except OSError:
        return folder / path.name

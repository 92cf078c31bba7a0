"""Finds the name that a user means, where only its spelling differs."""

import os
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path


def composed(text: str) -> str:
    """An accented letter has two forms in Unicode. Keyboards type one, and files from macOS often have the other."""
    return unicodedata.normalize("NFC", text)


def loosely(text: str) -> str:
    """Drop case, hyphens and underscores, so that a vendor's "ESP32-C3" is the board "esp32c3"."""
    return composed(text).casefold().replace("-", "").replace("_", "")


def look_alike(word: str, choices: Collection[str], fold: Callable[[str], str] = loosely) -> str | None:
    """Return `word` if it is a choice, or else the only choice that `fold` makes equal to it."""
    if word in choices:
        return word
    found = [choice for choice in choices if fold(choice) == fold(word)]
    return found[0] if len(found) == 1 else None


def spelt_as_on_disk(path: Path) -> Path:
    if str(path).isascii() or os.path.lexists(path) or not path.name:
        return path
    folder = spelt_as_on_disk(path.parent)
    try:
        return folder / (look_alike(path.name, os.listdir(folder), composed) or path.name)
    except OSError:
        return folder / path.name

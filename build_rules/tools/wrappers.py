"""Sees through a wrapper script to the programs that it calls."""

import os
import re
import shutil
from pathlib import Path

from build_rules.base.text import decode
from build_rules.tools.identity import Memory

_WORD = re.compile(r"[\w.+/-]+")
_QUOTED = re.compile(r"""(?=["']([^"'$]*/[^"'$]*)["'])""")
_PASSES_ARGUMENTS_ON = re.compile(r"\$\{?[@*]")


def is_script(path: str | Path) -> bool:
    with open(path, "rb") as stream:
        return stream.read(2) == b"#!"


def called_by(program: Path, memory: Memory) -> list[Path]:
    """Return the executable files that a script names, and those that they name in turn. This runs nothing.

    Other files are left out, because a script may name a log that changes at every call.
    """
    found = [program]
    for script in found:
        for word in memory.answer(f"words of {memory.digest(script)}", lambda: _words(script)):  # noqa: B023
            if (called := _locate(word, script)) and called not in found:
                found.append(called)
    return found[1:]


def _words(script: Path) -> list[str]:
    """Return the paths in a script, and the other words of each line that passes the script's arguments on."""
    words = []
    for line in decode(script.read_bytes()).splitlines() if is_script(script) else ():
        if not line.lstrip().startswith("#"):
            passes_on = _PASSES_ARGUMENTS_ON.search(line)
            words += [word for word in _WORD.findall(line) + _QUOTED.findall(line) if passes_on or "/" in word]
    return list(dict.fromkeys(words))


def _locate(word: str, script: Path) -> Path | None:
    candidates = [word] if os.path.isabs(word) or "/" not in word else []
    if "/" in word:  # It may be the end of "$(dirname "$0")/gcc" or of "$HERE/../bin/gcc".
        candidates += [os.path.join(each.parent, word.partition("/")[2]) for each in (script, script.resolve())]
    return next((Path(found).resolve() for found in map(shutil.which, candidates) if found), None)

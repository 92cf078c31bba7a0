"""Turns symbols into readable names."""

import re

_LENGTH = re.compile(r"[ZNKL]*+(\d{1,4})")
_LOCAL = re.compile(r"E(\d{1,4})(?=[A-Za-z_])")


def source_name(symbol: str) -> str:
    """Return a symbol's name in the source: demangled, and without the number that GCC adds to a static variable."""
    return _cxx_name(symbol) or re.sub(r"[$.]\d{1,9}$", "", symbol) or symbol


def _cxx_name(symbol: str) -> str:
    """Demangle the scopes and name of a simple Itanium C++ ABI symbol, in which each follows its length."""
    if not symbol.startswith("_Z"):
        return ""
    names, at = [], len("_Z")
    while length := _LENGTH.match(symbol, at):
        at = length.end() + int(length[1])
        names.append(symbol[length.end() : at])
    # A function's static variable comes after the function's parameters.
    if symbol.startswith("_ZZ") and (lengths := list(_LOCAL.finditer(symbol, at))):
        names.append(symbol[lengths[-1].end() :][: int(lengths[-1][1])])
    return "::".join(name for name in names if not name.startswith("_GLOBAL__N"))

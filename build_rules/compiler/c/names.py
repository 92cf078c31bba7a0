"""Turn the names that TVM gives to buffers and variables into names that C allows."""

import re
from collections.abc import Set

from build_rules.compiler.c.expressions import MATH_FUNCTIONS

# TVM names buffers after the model's inputs, so a name may clash with any keyword or library name of C.
_RESERVED = {
    *("auto", "break", "case", "char", "const", "continue", "default", "do", "double", "else", "enum", "extern"),
    *("float", "for", "goto", "if", "inline", "int", "long", "register", "restrict", "return", "short", "signed"),
    *("sizeof", "static", "struct", "switch", "typedef", "union", "unsigned", "void", "volatile", "while"),
    *("asm", "bool", "clamp", "false", "isinf", "isnan", "linux", "true", "typeof", "unix"),
    *MATH_FUNCTIONS,
}
_RESERVED_FORMS = re.compile(r"\d.*|.*_t|(min|max|math|add|subtract|multiply)_.*|")


def free_name(hint: str, taken: Set[str]) -> str:
    """A name like `hint`, without TVM's own prefix and suffixes, that is neither reserved nor taken."""
    stem = re.sub(r"[^a-z0-9]+", "_", hint.lower()).strip("_")
    stem = re.sub(r"^t_|(_intermediate|_\d+)+$", "", stem)
    stem = f"v{stem.replace('_', '')}" if _RESERVED_FORMS.fullmatch(stem) else stem
    name, number = stem, 1
    while name in taken or name in _RESERVED:
        number += 1
        name = f"{stem}_{number}"
    return name

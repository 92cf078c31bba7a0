"""Write a program as static C, to stand at the end of another model's file."""

import re

from build_rules.base.templates import environment
from build_rules.compiler.c.files import TEMPLATES, kernels_of
from build_rules.compiler.plan.program import Program
from build_rules.model.c_interface.model_files import TEMPLATES as INTERFACE_TEMPLATES
from build_rules.model.c_interface.model_files import comment

# At file scope, generated C defines macros, types, functions and arrays. Each such line starts in the first column.
_DEFINED = re.compile(
    r"^#define (\w+)|^typedef .* (\w+);|^(?:static|KERNEL) (?:__attribute__\S+ |\w+ |\*)*(\w+)", re.MULTILINE
)


def embedded_c(prefix: str, program: Program) -> str:
    """Define `PREFIX_input`, `_output`, `_run` and `_reset`. Every other name gets the prefix too."""
    template = environment(TEMPLATES, INTERFACE_TEMPLATES, comment=comment).get_template("embedded.c.j2")
    text = template.render(prefix=prefix, **kernels_of(program))
    names = {
        name for groups in _DEFINED.findall(text) for name in groups if not name.lower().startswith(prefix.lower())
    }

    def renamed(word: re.Match[str]) -> str:
        name = word[0]
        return f"{prefix.upper() if name.isupper() else prefix}_{name}" if name in names else name

    return re.sub(r"(?s)/\*.*?\*/|\w+", renamed, text)

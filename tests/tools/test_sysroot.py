"""The C library that is compiled for each of Zig's cores."""

import pytest

from build_rules.compiler.c.expressions import MATH_FUNCTIONS
from build_rules.platforms.catalog import TOOLCHAINS
from build_rules.tools import zig


@pytest.mark.slow
@pytest.mark.parametrize("toolchain", [name for name in TOOLCHAINS if name.startswith("zig-")])
def test_every_maths_function_that_generated_code_may_call_links(tmp_path, toolchain):
    folder = TOOLCHAINS[toolchain].path()
    names = sorted(MATH_FUNCTIONS | {"powf", "expf", "exp2f", "logf", "log2f"})
    (tmp_path / "main.c").write_text(f"#include <math.h>\nvoid *const functions[] = {{{', '.join(names)}}};\n")
    compiler = TOOLCHAINS[toolchain].compiler(folder)
    assert zig.run([*compiler, "-c", tmp_path / "main.c", "-o", tmp_path / "main.o"]) == (0, "")
    inputs = [tmp_path / "main.o", folder / "libc.a", folder / "builtins.a"]
    assert zig.run(["ld.lld", "-e", "functions", *inputs, "-o", tmp_path / "main.elf"]) == (0, "")

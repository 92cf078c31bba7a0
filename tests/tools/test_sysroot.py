"""The C library that is compiled for the ESP32-C3."""

import pytest

from build_rules.compiler.c.expressions import MATH_FUNCTIONS
from build_rules.tools import zig
from build_rules.tools.sysroot import RV32IMC, Sysroot


@pytest.mark.slow
def test_every_maths_function_that_generated_code_may_call_links(tmp_path):
    folder = Sysroot("rv32imc", RV32IMC).path()
    names = sorted(MATH_FUNCTIONS | {"powf", "expf", "exp2f", "logf", "log2f"})
    (tmp_path / "main.c").write_text(f"#include <math.h>\nvoid *const functions[] = {{{', '.join(names)}}};\n")
    compiler = Sysroot("rv32imc", RV32IMC).compiler(folder)
    assert zig.run([*compiler, "-c", tmp_path / "main.c", "-o", tmp_path / "main.o"]) == (0, "")
    inputs = [tmp_path / "main.o", folder / "libc.a", folder / "builtins.a"]
    assert zig.run(["ld.lld", "-e", "functions", *inputs, "-o", tmp_path / "main.elf"]) == (0, "")

"""The Cortex-M0's micro-kernels as an export's users build them. Unicorn's M0 faults on any unaligned access."""

import pytest

from tests.compiler.host import Compiled
from tests.compiler.test_chips import M0_EXTREMES, Case
from tests.compiler.test_cortex_m import CASES, Core, compile_for

pytestmark = pytest.mark.slow

ASSEMBLY = "pop\t{r0, r1, r2, r3, r7}"  # Each micro-kernel ends by restoring these.


@pytest.mark.parametrize(
    ("name", "core", "compiler", "flags"),
    [
        ("tuned", "cortex-m0plus", "gcc", "-O0"),
        ("small", "cortex-m0plus", "gcc", "-Os -fno-omit-frame-pointer -ffixed-r9"),
        ("frugal", "cortex-m0plus", "clang", "-O0 -fno-omit-frame-pointer"),
        ("uint8", "cortex-m33", "gcc", "-O1"),
        ("int16", "cortex-m0plus", "clang", "-Os"),
        ("extremes", "cortex-m0plus", "gcc", "-O1"),
        ("m0 extremes", "cortex-m0plus", "gcc", "-O3"),
    ],
)
def test_the_assembly_and_the_plain_c_equal_the_reference(name, core, compiler, flags, tmp_path):
    case = Case.make(tmp_path, "cortex-m0", *CASES.get(name, (M0_EXTREMES, "int8", "speed")))
    case.write(tmp_path, tmp_path / "selftest")
    assert ASSEMBLY in compile_for(core, compiler, flags, case, tmp_path)
    case.check(case.code, Core(core, case, tmp_path))
    if "extremes" in name:
        model = Compiled(case.path, tmp_path, **case.options)
        case.check(model.code, model)

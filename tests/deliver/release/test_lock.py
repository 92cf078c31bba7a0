"""What a user reads when the tools differ from the lock."""

import pytest

from build_rules.base.errors import EdgeError
from build_rules.deliver.release import lock
from build_rules.deliver.release.pins import Pin

PLUGIN, NUMPY = Pin("doit-edge", "0.1.0", "a" * 64), Pin("numpy", "2.0", "b" * 64)
NEW_TOOL = Pin("zig", "0.15", "c" * 64)


@pytest.mark.parametrize(
    ("used", "line", "advice"),
    [
        ([PLUGIN, NEW_TOOL], "zig: 0.15 is used here, and is not in the lock", "install the locked tools"),
        ([PLUGIN, Pin("numpy", "2.1", "")], "numpy: 2.1 here, and 2.0 in the lock", "install the locked tools"),
        ([Pin("doit-edge", "0.2.0", "d" * 64), NEW_TOOL], "doit-edge: 0.2.0 here, and 0.1.0 in", "after an upgrade"),
        ([Pin("doit-edge", "0.1.0", "d" * 64)], "doit-edge: the same version, 0.1.0, but other", "after an upgrade"),
    ],
)
def test_the_advice_depends_on_whether_doit_edge_itself_differs(tmp_path, monkeypatch, used, line, advice):
    monkeypatch.chdir(tmp_path)
    lock.FILE.write_text(lock.text_of([PLUGIN, NUMPY]))
    lock.require([PLUGIN])  # A locked tool that is no longer used does no harm.
    with pytest.raises(EdgeError) as caught:
        lock.require(used)
    assert caught.value.details[0].startswith(line)
    assert caught.value.fix.startswith(advice)
    assert "`doit-edge lock`" in caught.value.fix

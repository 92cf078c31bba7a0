"""Windows gives a redirected stream its ANSI code page."""


def test_a_name_that_the_console_cannot_show_is_no_fault(edge, tmp_path):
    assert "wrote ??/dodo.py" in edge("init", "我的", PYTHONIOENCODING="cp1252")
    assert (tmp_path / "我的/targets/esp32.toml").is_file()

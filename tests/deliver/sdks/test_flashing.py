"""An SDK's application prints no banner of ours, and `flash` shows its words all the same."""

from contextlib import nullcontext
from types import SimpleNamespace

from build_rules.platforms.devices import bench, flash, ports
from build_rules.project.board import Hardware
from build_rules.project.targets import load_board


def test_flash_shows_the_first_lines_from_a_mock_of_a_board(tmp_path, monkeypatch):
    heard = [b"I (29) boot: ESP-IDF\r\n", b"kws: self-test passed\r\n"]

    def read(_):
        if not heard:
            raise EOFError
        return heard.pop(0)

    monkeypatch.setattr(ports, "choose", lambda port, *_: port)
    monkeypatch.setattr(bench, "write_image", lambda *_: None)
    monkeypatch.setattr(bench, "start", lambda *_, **__: nullcontext(SimpleNamespace(read=read, end_input=list)))
    (tmp_path / "image.json").write_text('{"build_id": "0", "offset": 0, "parts": []}')
    said, hardware = [], Hardware(load_board("esp32"), 115200, 4 << 20, "t.toml", "")
    options = {"own_app": False, "by_sdk": True, "has_banner": False}
    flash.flash(hardware=hardware, files=[tmp_path / "image.json"], port="mock", say=said.append, **options)
    assert said[2:4] == ["I (29) boot: ESP-IDF", "kws: self-test passed"]

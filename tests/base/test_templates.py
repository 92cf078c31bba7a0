import os

import jinja2

from build_rules.base.templates import environment


def test_a_template_is_compiled_again_only_if_its_text_has_changed(tmp_path, monkeypatch):
    """Inputs in a scratch folder all have one modification time."""
    compiled, real = [], jinja2.Environment.compile
    monkeypatch.setattr(jinja2.Environment, "compile", lambda *args: compiled.append(args[1]) or real(*args))
    for text in ("a{{ x }}", "a{{ x }}", "b{{ x }}"):
        (tmp_path / "t.j2").write_text(text)
        os.utime(tmp_path / "t.j2", (1, 1))
        assert environment(tmp_path).get_template("t.j2").render(x=1) == f"{text[0]}1"
    assert compiled == ["a{{ x }}", "b{{ x }}"]

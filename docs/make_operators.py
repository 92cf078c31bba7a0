"""Writes operators.md from operators.md.j2 and the front ends' own tables. `./doit docs` runs it."""

from pathlib import Path

import jinja2

from build_rules.compiler.frontends.onnx.operators import by_remark
from build_rules.compiler.frontends.tflite.folding import FOLDED
from build_rules.compiler.frontends.tflite.operators import OPERATORS

PAGE = Path(__file__).with_name("operators.md")


def render() -> str:
    template = jinja2.Template(
        PAGE.with_suffix(".md.j2").read_text(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(tflite=OPERATORS, folded=FOLDED, onnx=by_remark())


if __name__ == "__main__":
    PAGE.write_text(render())

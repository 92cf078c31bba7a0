"""Writes operators.md from operators.md.j2 and the front ends' own tables. `./doit docs` runs it."""

from pathlib import Path

import jinja2

from build_rules.compiler.frontends.onnx import operators as onnx_operators
from build_rules.compiler.frontends.tflite import folding as tflite_folding
from build_rules.compiler.frontends.tflite import operators as tflite_operators

PAGE = Path(__file__).with_name("operators.md")


def render() -> str:
    template = jinja2.Template(
        PAGE.with_suffix(".md.j2").read_text(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        tflite=tflite_operators.OPERATORS, folded=tflite_folding.FOLDED, onnx=onnx_operators.by_remark()
    )


if __name__ == "__main__":
    PAGE.write_text(render())

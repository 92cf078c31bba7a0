"""The table of the operators of ai.onnx.ml that can be rewritten."""

from build_rules.model.convert.onnx_walk import Rule

RULES: dict[tuple[str, str], Rule] = {}

"""Reads the signature of a model of any format, and opens the model on the reference interpreter for that format.

A reference interpreter shares no code with our backends, so its answers can judge theirs.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from build_rules.base.errors import EdgeError, ToolError
from build_rules.base.signature import Signature
from build_rules.model.convert.interpreters import Reference, approximate_slack, onnx_reference


def read_signature(model: Path) -> Signature:
    """A `.json` file holds the signature of a model that only its vendor's tools can read."""
    if model.suffix == ".json":
        return msgspec.json.decode(model.read_bytes(), type=Signature)
    if model.suffix == ".kmodel":
        from build_rules.model.convert import kmodel_file

        return kmodel_file.signature(model)
    if model.suffix == ".onnx":
        from build_rules.model.convert import onnx_file

        return onnx_file.signature(model)
    from build_rules.model.convert import tflite_file

    return tflite_file.signature(model)


def open_reference(model: Path, *, interpreted: bool = False) -> Reference:
    """`interpreted` says that a library interprets this file on the board, as LiteRT and ONNX Runtime do.

    The reference is then that library on this machine, set up as it is on the board.
    """
    signature = read_signature(model)
    if model.suffix == ".kmodel":
        from build_rules.model.convert.kmodel.simulator import open_simulator

        return open_simulator(model, signature)
    try:
        if model.suffix == ".onnx":
            return _open_onnx(model.read_bytes(), signature, interpreted)
        from build_rules.model.convert.tflite_reference import tflite_reference

        return tflite_reference(model, signature, interpreted=interpreted)
    except EdgeError:
        raise
    except Exception as error:  # The interpreters have no common error type.
        details = str(error).strip().splitlines()[:3]
        raise ToolError("the reference interpreter cannot run this model", where=model.name, details=details) from error


def _open_onnx(content: bytes, signature: Signature, interpreted: bool) -> Reference:
    from build_rules.model.convert.onnx_on_arm import as_on_arm
    from build_rules.model.convert.onnx_tail import has_16_bits, measured_slack, outlier_counts

    slack, is_fused = approximate_slack(signature), interpreted and signature.precision in ("int8", "dynamic")
    reference = onnx_reference(as_on_arm(content) if is_fused else content, slack)
    is_wide = signature.precision == "int8" and has_16_bits(content)
    if signature.precision != "int8" or (is_fused and not is_wide):
        return reference
    measure_slack = partial(measured_slack, content, slack) if is_wide or not all(slack) else None
    return replace(reference, measure_slack=measure_slack, count_outliers=partial(outlier_counts, content))

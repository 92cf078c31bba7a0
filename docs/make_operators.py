"""Writes operators.md from operators.md.j2 and the front ends' own tables. `./doit docs` runs it."""

from collections import defaultdict
from pathlib import Path

import jinja2
from ai_edge_litert.schema_py_generated import BuiltinOperator

from build_rules.compiler.frontends.onnx.operators import by_remark
from build_rules.compiler.frontends.tflite import signal
from build_rules.compiler.frontends.tflite.folding import READ_ONLY_THE_SHAPE
from build_rules.compiler.frontends.tflite.operators import OPERATORS
from build_rules.compiler.frontends.tflite.plain import IMPORTED
from build_rules.compiler.frontends.tflite.subgraphs import TRANSLATIONS

PAGE = Path(__file__).with_name("operators.md")

# TFLite Micro's operators, by the types of activation that its kernels take. Source: python_ops_resolver.cc and
# micro/kernels/ in tflite-micro.
_MICRO = {
    "float32": """BROADCAST_ARGS CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD IF L2_POOL_2D LOG LOGICAL_AND LOGICAL_NOT
        LOGICAL_OR NEG REDUCE_ALL ROUND SHAPE SIN SQRT SQUARE TFLite_Detection_PostProcess WHILE ZEROS_LIKE""",
    "int8": "CIRCULAR_BUFFER",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE DIV ELU EMBEDDING_LOOKUP EQUAL
        GATHER GATHER_ND GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LESS LESS_EQUAL LOG_SOFTMAX MIRROR_PAD NOT_EQUAL
        REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF""",
    "float32 int8 int16": """ABS ADD ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CALL_ONCE CAST
        CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE DYNAMIC_UPDATE_SLICE EXPAND_DIMS FILL FULLY_CONNECTED GREATER
        LEAKY_RELU LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM MUL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE RELU RELU6
        RESHAPE RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RSQRT SELECT_V2 SLICE SOFTMAX SPLIT SPLIT_V SQUARED_DIFFERENCE
        SQUEEZE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE""",
    "any": "SignalIrfft TFLM_DECODE ethos-u",
}
# TVM's importer names these, but they need types or tables that its code does not have.
_NEVER_USABLE = ("COMPLEX_ABS", "DELEGATE", "HASHTABLE", "IMAG", "PLACEHOLDER", "REAL", "RFFT2D", "STABLEHLO")
# The page says once that every operator takes any geometry, and broadcasts.
_SAID_OF_ALL = ("Any ", "Broadcasting", "Inputs of any rank")


def _short(name: str) -> str:
    return name.removeprefix("custom operator ").strip('"')


def _dtypes() -> dict[str, set[str]]:
    """The types of activation that each TFLite operator compiles with."""
    found = {
        name: {"float32"} for name in IMPORTED if not name.startswith(_NEVER_USABLE) and hasattr(BuiltinOperator, name)
    }
    for name, support in OPERATORS.items():
        found.setdefault(_short(name), set()).update(support.dtypes, ["float32"] * support.always)
    return found


def _by_dtypes() -> dict[str, list[str]]:
    """Operators with the same types share a row. The rows with the most types come first."""
    dtypes, rows = _dtypes(), defaultdict(list)
    for name in sorted(map(_short, OPERATORS), key=lambda name: (-len(dtypes[name]), name)):
        rows[", ".join(each for each in ("float32", "int8", "uint8", "int16") if each in dtypes[name])].append(name)
    return rows


def _by_remark() -> dict[str, list[str]]:
    """Each sentence about the quantised forms is printed once, with all the operators for which it holds."""
    sentences, rows = defaultdict(list), defaultdict(list)
    for name, support in sorted((_short(name), support) for name, support in OPERATORS.items()):
        for sentence in support.covers.split(". "):
            if sentence and not sentence.startswith(_SAID_OF_ALL):
                sentences[sentence].append(name)
    for sentence, names in sentences.items():
        rows[tuple(names)].append(sentence)
    return {". ".join(remarks): list(names) for names, remarks in rows.items()}


def _lacking() -> dict[str, list[str]]:
    """For each type, the operators that TFLite Micro has and we lack."""
    ours, lacking = _dtypes(), defaultdict(list)
    for dtypes, names in _MICRO.items():
        for name in names.split():
            for dtype in sorted(set(dtypes.split()) - ours.get(name, set())):
                lacking[dtype].append(name)
    return lacking


def render() -> str:
    template = jinja2.Template(
        PAGE.with_suffix(".md.j2").read_text(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    others = sorted(_dtypes().keys() - {*map(_short, OPERATORS), *TRANSLATIONS, *READ_ONLY_THE_SHAPE})
    tables = {"tflite": _by_dtypes(), "remarks": _by_remark(), "float_only": others, "lacking": _lacking()}
    return template.render(tables, onnx=by_remark(), signal=map(_short, signal.TRANSLATIONS))


if __name__ == "__main__":
    PAGE.write_text(render())

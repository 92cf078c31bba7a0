"""Print TVM's expressions as C, with exact literals, and with only the brackets and casts that are needed."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from build_rules.base.errors import EdgeError
from build_rules.model.c_interface.model_files import C_TYPES, float_literal

_PROMOTED = {"bool", "int8", "uint8", "int16", "uint16"}  # C computes with these as int.

# How tightly each kind of expression binds.
_CHOICE, _LOGIC, _BITS, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(8)
_ARITHMETIC = {
    "Add": ("+", _SUM),
    "Sub": ("-", _SUM),
    "Mul": ("*", _PRODUCT),
    "Div": ("/", _PRODUCT),
    "Mod": ("%", _PRODUCT),
}
_FLOAT_FUNCTIONS = {"Add": "add_float32", "Sub": "subtract_float32", "Mul": "multiply_float32"}
_COMPARISONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}
_BITWISE = {"BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^", "LShift": "<<", "RShift": ">>"}
_CONNECTIVES = {"And": "&&", "Or": "||"}
# The functions of C99's <math.h>, without their suffix "f".
_MATH = {
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "sin", "sinh", "tan", "tanh"),
    *("erf", "exp", "exp2", "log", "log10", "log1p", "log2", "pow", "sqrt", "hypot"),
    *("ceil", "copysign", "fabs", "floor", "fmod", "nearbyint", "round", "trunc"),
}
MATH_FUNCTIONS = {f"{name}f" for name in _MATH}

Printed = tuple[str, int]


def dtype_of(expression: Any) -> str:
    return str(expression.ty.dtype)


def c_type(dtype: str) -> str:
    if dtype not in C_TYPES:
        raise cannot_print(f"computes in {dtype}")
    return C_TYPES[dtype]


def cannot_print(what: str) -> EdgeError:
    return EdgeError(
        f"{what}, which the generated C cannot do",
        fix="export the model in float32 and without this layer, and do its work in your own code",
    )


class Expressions:
    """Prints expressions. The callbacks `variable` and `element` print a variable and an element of a buffer."""

    def __init__(self, variable: Callable[[Any], str], element: Callable[[Any, Any], str], float_calls: bool) -> None:
        """With `float_calls`, float arithmetic is printed as calls: see Isa.calls_float_functions."""
        self._float_calls = float_calls
        self._variable = variable
        self._element = element
        self._bound: dict[Any, Any] = {}
        self.functions: set[str] = set()  # The names of the functions that the printed text calls.

    def text(self, node: Any, at_least: int = _CHOICE) -> str:
        text, binding = self._print(node)
        return text if binding >= at_least else f"({text})"

    def term(self, node: Any) -> str:
        """Print a node so that " - x" can follow it without more brackets."""
        return self.text(node, _SUM)

    def is_function_call(self, node: Any) -> bool:
        return self._float_calls and type(node).__name__ in _FLOAT_FUNCTIONS and dtype_of(node) == "float32"

    def _print(self, node: Any) -> Printed:
        kind = type(node).__name__
        if kind == "Var":
            return self._print(self._bound[node]) if node in self._bound else (self._variable(node), _ATOM)
        if kind == "Let":  # Expressions have no side effects, so the value is printed at each use.
            self._bound[node.var] = node.value
            return self._print(node.body)
        if kind == "TensorLoad":
            return self._element(node.source, node.indices[0]), _ATOM
        if kind in ("IntImm", "FloatImm"):
            text = _literal(node)
            return text, _UNARY if text.startswith("-") else _ATOM
        if kind == "Cast":
            return self._cast(node.value, dtype_of(node))
        if kind == "Call":
            return self._call(node)
        if kind == "Select":
            return self._choice(node.condition, node.true_value, node.false_value)
        if kind == "Not":
            return f"!{self.text(node.a, _UNARY)}", _UNARY
        if kind == "BitwiseNot":
            sign = "!" if dtype_of(node) == "bool" else "~"
            return self._narrowed(node, (sign + self.text(node.a, _UNARY), _UNARY))
        if kind in ("Min", "Max"):
            dtype = "int32" if dtype_of(node) in _PROMOTED else dtype_of(node)
            c_type(dtype)
            return self._function(f"{kind.lower()}_{dtype}", node.a, node.b)
        return self._binary(kind, node)

    def _binary(self, kind: str, node: Any) -> Printed:
        if kind == "Mod" and dtype_of(node) == "float32":
            return self._function("fmodf", node.a, node.b)
        if self.is_function_call(node):
            return self._function(_FLOAT_FUNCTIONS[kind], node.a, node.b)
        if kind in _ARITHMETIC:
            sign, binding = _ARITHMETIC[kind]
            right = self.text(node.b, binding + 1)
            if binding == _SUM and isinstance(node.b, tirx.IntImm) and -(2**31) < node.b.value < 0:
                sign, right = "-" if sign == "+" else "+", right[1:]
            return self._narrowed(node, (f"{self.text(node.a, binding)} {sign} {right}", binding))
        if kind in _COMPARISONS:
            return f"{self.text(node.a, _SUM)} {_COMPARISONS[kind]} {self.text(node.b, _SUM)}", _COMPARISON
        if kind in _BITWISE:
            text = f"{self.text(node.a, _UNARY)} {_BITWISE[kind]} {self.text(node.b, _UNARY)}"
            return self._narrowed(node, (text, _BITS))
        if kind in _CONNECTIVES:
            sides = (self.text(side, _LOGIC if type(side) is type(node) else _COMPARISON) for side in (node.a, node.b))
            return f" {_CONNECTIVES[kind]} ".join(sides), _LOGIC
        raise cannot_print(f"needs TVM's {kind}")

    def _narrowed(self, node: Any, printed: Printed) -> Printed:
        """Arithmetic on a small type wraps in TVM, but would not in C."""
        dtype = dtype_of(node)
        return (f"({c_type(dtype)})({printed[0]})", _UNARY) if dtype in _PROMOTED - {"bool"} else printed

    def _cast(self, value: Any, dtype: str) -> Printed:
        if dtype == "int32" and dtype_of(value) in _PROMOTED:
            return self._print(value)
        if dtype == "bool":
            return f"{self.text(value, _SUM)} != 0", _COMPARISON
        return f"({c_type(dtype)}){self.text(value, _UNARY)}", _UNARY

    def _choice(self, condition: Any, if_true: Any, if_false: Any) -> Printed:
        return f"{self.text(condition, _LOGIC)} ? {self.text(if_true, _LOGIC)} : {self.text(if_false)}", _CHOICE

    def _call(self, node: Any) -> Printed:
        name = node.op.name.rpartition(".")[2] if isinstance(node.op, tvm.ir.Op) else "call"
        if name == "if_then_else":
            return self._choice(*node.args)
        if name == "address_of":
            return f"&{self.text(node.args[0], _ATOM)}", _UNARY
        if name == "likely":
            return self._print(node.args[0])
        if name == "isnan":
            return f"isnan({self.text(node.args[0])}) != 0", _COMPARISON
        if name in _MATH and dtype_of(node) == "float32":
            return self._function(f"{name}f", *node.args)
        if name == "call_pure_extern":
            function, *arguments = node.args
            if function.value in MATH_FUNCTIONS or dtype_of(node) == "int32":
                return self._function(function.value, *arguments)
            name = function.value
        raise cannot_print(f"calls {name}")

    def _function(self, name: str, *arguments: Any) -> Printed:
        self.functions.add(name)
        return f"{name}({', '.join(map(self.text, arguments))})", _ATOM


def _literal(node: Any) -> str:
    dtype = dtype_of(node)
    c_type(dtype)
    if dtype == "float32":
        return float_literal(node.value)
    if dtype in ("int32", "int64") and node.value == np.iinfo(dtype).min:
        return f"{dtype.upper()}_MIN"  # In C, -2147483648 negates a literal that is too large for its type.
    return f"{int(node.value)}{ {'int64': 'LL', 'uint32': 'u', 'uint64': 'ULL'}.get(dtype, '') }"

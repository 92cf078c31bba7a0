"""Print a lowered kernel as a C function.

TVM's own C printer is not used: it rounds floats to 7 digits, misspells infinity, and has no `const` or `restrict`.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from build_rules.compiler.c.expressions import Expressions, c_type, cannot_print, dtype_of
from build_rules.compiler.c.indices import accesses, split_offset
from build_rules.compiler.c.names import free_name
from build_rules.compiler.kernels.loops import COUNTER_NAME, nodes_in
from build_rules.compiler.kernels.lower import Routine

_STRAIGHT = tirx.BufferStore | tirx.Bind


@dataclass(frozen=True)
class Parameter:
    type: str  # Of the elements, with `const` if the function only reads them.
    name: str
    used: bool
    restrict: bool


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Parameter, ...]
    body: tuple[str, ...]
    calls: frozenset[str]


def print_routine(routine: Routine, *, float_calls: bool = False) -> Function:
    return _Printer(routine, float_calls).function()


class _Printer:
    def __init__(self, routine: Routine, float_calls: bool) -> None:
        self._routine = routine
        self._expressions = Expressions(self._variable, self._element, float_calls)
        self._lines: list[str] = []
        self._depth = 0
        self._names: dict[Any, str] = {}
        self._taken = set[str]()
        self._cursors: dict[tuple[str, str], tuple[str, int]] = {}  # (buffer, base) to (cursor, offset).
        self._views: dict[Any, Any] = {}  # Each flat buffer, and the buffer whose memory it is.
        self._written: set[Any] = set()
        self._used: set[Any] = set()
        self._scalars: set[Any] = set()  # Local buffers of one element, which are printed as plain variables.

        body = routine.function.body
        tvm_ffi.structural_walk(body, [(tirx.DeclBuffer, self._note_view)])
        self._written.update(self._owner(store.buffer) for store in nodes_in(body, tirx.BufferStore))
        tvm_ffi.structural_walk(body, [(tirx.Evaluate, self._note_writes)])

    def function(self) -> Function:
        buffers = [*self._routine.function.params, *self._routine.scratch]
        for buffer in buffers:
            self._declare(buffer)
        self._block(self._routine.function.body)
        parameters = tuple(
            Parameter(self._pointee(buffer), self._names[buffer], buffer in self._used, at not in self._routine.shared)
            for at, buffer in enumerate(buffers)
        )
        return Function(self._routine.name, parameters, tuple(self._lines), frozenset(self._expressions.functions))

    def _note_view(self, declaration: Any) -> None:
        if not isinstance(declaration.data, tvm.ir.Call) or declaration.data.op.name != "tirx.buffer_data":
            raise cannot_print("views memory through a pointer")
        self._views[declaration.buffer] = declaration.data.args[0]

    def _note_writes(self, statement: Any) -> None:
        if _calls_a_micro_kernel(statement):
            name, *arguments = statement.value.args
            micro = next(micro for micro in self._routine.c_functions if micro.name == name.value)
            self._written.update(self._owner(arguments[at].args[0].source) for at in micro.writes)

    def _owner(self, buffer: Any) -> Any:
        return self._owner(self._views[buffer]) if buffer in self._views else buffer

    def _pointee(self, buffer: Any) -> str:
        return f"{'' if buffer in self._written else 'const '}{c_type(str(buffer.dtype))}"

    def _fresh(self, hint: str) -> str:
        name = free_name(hint, self._taken)
        self._taken.add(name)
        return name

    def _declare(self, variable: Any) -> str:
        self._names[variable] = self._fresh(variable.name)
        return self._names[variable]

    def _variable(self, variable: Any) -> str:
        if variable not in self._names:
            raise cannot_print(f"needs TVM's runtime to set {variable.name}")
        return self._names[variable]

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def _scope(self, head: str) -> Iterator[None]:
        taken, cursors = set(self._taken), dict(self._cursors)
        self._line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")
        self._taken, self._cursors = taken, cursors

    def _block(self, body: Any) -> None:
        for are_stores, run in groupby(_flatten(body), lambda statement: isinstance(statement, _STRAIGHT)):
            statements = list(run)
            if are_stores:
                self._declare_cursors(statements)
            for statement in statements:
                self._statement(statement)

    def _statement(self, node: Any) -> None:
        text = self._expressions.text
        match type(node).__name__:
            case "For":
                self._loop(node)
            case "IfThenElse":
                with self._scope(f"if ({text(node.condition)})"):
                    self._block(node.then_case)
                if node.else_case is not None:
                    self._lines.pop()
                    with self._scope("} else"):
                        self._block(node.else_case)
            case "BufferStore":
                self._store(node)
            case "AllocBuffer":
                if not any(node.buffer.same_as(buffer) for buffer in self._routine.scratch):
                    self._local(node.buffer)
            case "Bind":
                value = text(node.value)
                self._line(f"const {c_type(dtype_of(node.var))} {self._declare(node.var)} = {value};")
            case "DeclBuffer":
                pass
            case "Evaluate" if isinstance(node.value, tirx.IntImm):
                pass
            case "Evaluate" if _calls_a_micro_kernel(node):
                name, *arguments = node.value.args
                self._line(f"{name.value}({', '.join(map(text, arguments))});")
            case kind:
                raise cannot_print(f"needs TVM's {kind}")

    def _local(self, buffer: Any) -> None:
        size = int(buffer.shape[0])
        if size <= 1:
            self._scalars.add(buffer)
        self._line(f"{c_type(str(buffer.dtype))} {self._declare(buffer)}{f'[{size}]' if size > 1 else ''};")
        loads = nodes_in(self._routine.function.body, tvm.ir.TensorLoad)
        if not any(self._owner(load.source).same_as(buffer) for load in loads):  # TVM has simplified its readers away.
            self._line(f"(void){self._names[buffer]};")

    def _loop(self, node: Any) -> None:
        if node.step is not None:
            raise cannot_print("has a loop with a step")
        start, end = self._expressions.text(node.min), self._expressions.text(node.min + node.extent)
        counter = self._names[node.loop_var] = self._fresh(self._counter_name(node))
        declared = f"{c_type(dtype_of(node.loop_var))} {counter}"
        with self._scope(f"for ({declared} = {start}; {counter} < {end}; ++{counter})"):
            self._block(node.body)
        self._taken.remove(counter)

    def _counter_name(self, loop: Any) -> str:
        """Scheduling renames most counters to ax0, ax1 and so on, which tells a reader nothing."""
        name = str(loop.annotations.get(COUNTER_NAME, loop.loop_var.name))
        if re.match(r"(ax|rv|i|k)\d", name):
            return next((letter for letter in "ijklmnpq" if letter not in self._taken), "i")
        return name

    def _store(self, node: Any) -> None:
        target, value = self._element(node.buffer, node.indices[0]), node.value
        is_plain_sum = isinstance(value, tirx.Add) and not self._expressions.is_function_call(value)
        if is_plain_sum and self._expressions.text(value.a) == target:
            self._line(f"{target} += {self._expressions.text(value.b)};")
        else:
            self._line(f"{target} = {self._expressions.text(value)};")

    def _declare_cursors(self, stores: Sequence[Any]) -> None:
        """Declare a "cursor" for each base address at which consecutive stores access several constant offsets.

        A cursor is a pointer variable. It makes an unrolled tile readable, and lets the C compiler put the offsets in
        its load instructions.
        """
        offsets: dict[tuple[Any, str], set[int]] = {}
        for store in stores:
            for buffer, index in accesses(store):
                base, offset = split_offset(index)
                if base is not None and self._is_settled(base):
                    offsets.setdefault((self._owner(buffer), self._expressions.term(base)), set()).add(offset)
        for (buffer, base), reached in offsets.items():
            name = self._names[buffer]
            if len(reached) > 1 and (name, base) not in self._cursors:
                cursor, origin = self._fresh(f"{name}_at"), min(0, *reached)
                self._cursors[name, base] = cursor, origin
                index = f"{base} - {-origin}" if origin else base
                self._line(f"{self._pointee(buffer)} *{cursor} = &{name}[{index}];")

    def _is_settled(self, index: Any) -> bool:
        """Whether a cursor can keep an index: its variables are declared, and it reads nothing that is written."""
        is_declared = all(each in self._names or each in self._views for each in nodes_in(index, tvm.ir.Var))
        loads = nodes_in(index, tvm.ir.TensorLoad)
        return is_declared and not any(self._owner(load.source) in self._written for load in loads)

    def _element(self, buffer: Any, index: Any) -> str:
        owner = self._owner(buffer)
        if str(owner.dtype) != str(buffer.dtype) and "bool" not in (str(owner.dtype), str(buffer.dtype)):
            raise cannot_print("views memory as another type")
        self._used.add(owner)
        name = self._names[owner]
        if owner in self._scalars:
            return name
        base, offset = split_offset(index)
        if base is not None and (cursor := self._cursors.get((name, self._expressions.term(base)))):
            return f"{cursor[0]}[{offset - cursor[1]}]"
        return f"{name}[{self._expressions.text(index)}]"


def _calls_a_micro_kernel(statement: Any) -> bool:
    return isinstance(statement.value, tvm.ir.Call) and statement.value.op.name == "tirx.call_extern"


def _flatten(statement: Any) -> Iterator[Any]:
    if isinstance(statement, tirx.SeqStmt):
        for child in statement.seq:
            yield from _flatten(child)
    elif isinstance(statement, tirx.AttrStmt):
        yield from _flatten(statement.body)
    else:
        yield statement

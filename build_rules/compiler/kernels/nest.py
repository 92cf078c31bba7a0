"""Build a PrimFunc's loops statement by statement, for kernels that TVM's schedules cannot express."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import tirx

from build_rules.compiler.graph import Array
from build_rules.compiler.kernels.kernel import CFunction, Expr

Buffer = Any


def buffer(name: str, dtype: str, size: int) -> Buffer:
    return tirx.decl_buffer((size,), dtype, name)


def table(name: str, content: Array) -> Buffer:
    return buffer(name, str(content.dtype), content.size)


def address(of: Buffer, index: Expr = 0) -> Expr:
    return tirx.address_of(of[index])


class Nest:
    def __init__(self) -> None:
        self._blocks: list[list[Any]] = [[]]
        self.c_functions: dict[str, CFunction] = {}

    @contextmanager
    def loop(self, name: str, count: Expr) -> Iterator[Expr]:
        if isinstance(count, int) and count == 1:
            yield 0
            return
        counter = tirx.Var(name, "int32")
        self._blocks.append([])
        yield counter
        body = self._close()
        self._blocks[-1].append(tirx.For(counter, 0, count, tirx.ForKind.SERIAL, body))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition is True:
            yield
            return
        self._blocks.append([])
        yield
        body = self._close()
        self._blocks[-1].append(tirx.IfThenElse(condition, body, None))

    def batches(self, name: str, count: int, size: int) -> Iterator[list[Expr]]:
        """Cover the indices below `count`: yield `size` of them inside a loop, and then the remainder after it."""
        if count >= size:
            with self.loop(name, count // size) as batch:
                yield [batch * size + i for i in range(size)]
        if count % size:
            yield list(range(count - count % size, count))

    def let(self, name: str, value: Expr) -> Expr:
        variable = tirx.Var(name, str(value.ty.dtype))
        self._blocks[-1].append(tirx.Bind(variable, value))
        return variable

    def allocate(self, local: Buffer) -> None:
        self._blocks[-1].append(tirx.AllocBuffer(local))

    def variable(self, name: str, value: Expr) -> Expr:
        """Like `let`, for any value. TVM would copy one that reads no memory into each of its uses."""
        local = buffer(name, str(value.ty.dtype), 1)
        self.allocate(local)
        self.store(local, 0, value)
        return local[0]

    def store(self, target: Buffer, index: Expr, value: Expr) -> None:
        self._blocks[-1].append(tirx.BufferStore(target, value, [index]))

    def need(self, function: CFunction) -> None:
        self.c_functions[function.name] = function

    def call(self, micro: CFunction, *arguments: Expr) -> None:
        self.need(micro)
        self._blocks[-1].append(tirx.Evaluate(tirx.call_extern("int32", micro.name, *arguments)))

    def function(self, parameters: Sequence[Buffer]) -> Any:
        return tirx.PrimFunc(list(parameters), self._close())

    def _close(self) -> Any:
        statements = self._blocks.pop()
        return tirx.SeqStmt(statements) if len(statements) > 1 else next(iter(statements), tirx.Evaluate(0))

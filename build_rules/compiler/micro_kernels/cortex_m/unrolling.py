"""Divide the loops over a filter's taps into an unrolled body, and the loops that are left around it."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self


class Unrolled(NamedTuple):
    body: list[int]  # The offset of each load of inputs.
    loops: list[tuple[int, int]]  # The count and the stride of each loop, the innermost first.

    @classmethod
    def of(cls, levels: Iterable[tuple[int, int]], most: int, divisor: Callable[[int, int], int]) -> Self:
        """Unroll `levels`, which are like `loops`, from the innermost, until the body has up to `most` loads.

        `divisor(count, limit)` chooses how many iterations of a loop go into the body.
        """
        body, loops = [0], list[tuple[int, int]]()
        for count, stride in levels:
            unrolled = 1 if loops else divisor(count, most // len(body))
            body = [offset + i * stride for i in range(unrolled) for offset in body]
            if count > unrolled:
                loops.append((count // unrolled, stride * unrolled))
        return cls(body, loops)

    @property
    def iterations(self) -> int:
        return math.prod(count for count, _ in self.loops)

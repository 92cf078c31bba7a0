"""Evaluates a linker script's symbols and regions. A symbol is evaluated only if a region needs it."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field

from build_rules.base.errors import EdgeError, unknown
from build_rules.platforms.memory.expressions import Expression, Reader
from build_rules.platforms.memory.layout import Bounds


@dataclass
class _Definition:
    """One assignment. It is also the scope of its own expression, which sees the assignments before it."""

    owner: "Definitions"
    order: int
    expression: Expression
    reader: Reader
    at: int
    known: int | None = None
    evaluating: bool = False

    def value(self) -> int:
        if self.known is None:
            if self.evaluating:
                raise self.error("this value depends on itself")
            self.evaluating = True
            try:
                self.known = int(self.expression(self))
            except ZeroDivisionError:
                raise self.error("this divides by zero") from None
        return self.known

    def look_up(self, function: str, name: str) -> int:
        owner = self.owner
        if function in ("ORIGIN", "LENGTH"):
            if found := owner.found.get((function, owner.region_named(name))):
                return found[-1].value()
            raise self.error(unknown("region", name, [*owner.attributes, *owner.aliases]))
        if function not in ("", "DEFINED") or name == ".":
            what = f"{function}({name})" if function else "`.`"
            raise self.error(f"a region depends on {what}, which only the linker knows", "use the map instead")
        assignments = owner.found.get(("", name), [])
        earlier = bisect_left(assignments, self.order, key=lambda each: each.order)
        if function:
            return bool(earlier) or (name in owner.values and (not assignments or assignments[0] is self))
        if earlier or (assignments and assignments[0] is not self):
            return assignments[earlier - 1].value()
        if name in owner.values:
            return owner.values[name]
        raise self.error(f"the symbol {name} is not defined", "add the script that defines it, with another --ld")

    def error(self, what: str, fix: str = "") -> EdgeError:
        return self.reader.error(what, fix, self.at)


@dataclass
class Definitions:
    values: Mapping[str, int]  # The symbols of the linked firmware.
    attributes: dict[str, str] = field(default_factory=dict)  # The attributes of each region, such as "rx".
    aliases: dict[str, str] = field(default_factory=dict)
    found: dict[tuple[str, str], list[_Definition]] = field(default_factory=dict)
    count: int = 0

    def define(self, function: str, name: str, value: Expression, reader: Reader, at: int, weak: bool = False) -> None:
        """Define a symbol, or a region's ORIGIN or LENGTH. A `weak` definition is ignored if there is another."""
        if weak and (name in self.values or (function, name) in self.found):
            return
        self.count += 1
        self.found.setdefault((function, name), []).append(_Definition(self, self.count, value, reader, at))

    def region_named(self, name: str) -> str:
        return self.aliases.get(name, name)

    def bounds(self) -> tuple[Bounds, ...]:
        return tuple(
            Bounds(name, self.found["ORIGIN", name][-1].value(), self.found["LENGTH", name][-1].value(), attributes)
            for name, attributes in self.attributes.items()
        )

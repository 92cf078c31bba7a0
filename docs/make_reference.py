"""Writes reference.md from the schema: its types and defaults, and its docstrings. `./doit docs` runs it."""

import ast
import inspect
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import inspect as types

from build_rules.project import schema

PAGE = Path(__file__).with_name("reference.md")

_FILES: dict[str, list[type[schema.Table]]] = {
    "models/NAME.toml": [
        *(schema.ModelFile, schema.InputSpec, schema.Audio, schema.Sensor, schema.Stream, schema.Camera),
        *(schema.Trigger, schema.Detect, schema.Data, schema.Quantise, schema.Gates),
    ],
    "targets/NAME.toml": [
        *(schema.CommonTargetFile, schema.CompareTable, schema.TargetFile, schema.MemoryTable, schema.LinuxTargetFile),
    ],
}
_HEAD = """# Reference of the TOML keys
<!-- Generated from build_rules/project/schema.py by `./doit docs`. -->
[Projects](projects.md) says how paths and sizes are written. Any other key is an error. The [glossary](glossary.md)
defines the terms.
"""
_PLAIN = {types.StrType: "text", types.BoolType: "`true`, `false`", types.IntType: "integer", types.FloatType: "number"}


def render() -> str:
    lines = [_HEAD]
    for file, tables in _FILES.items():
        lines.append(f"## {file}")
        for table in tables:
            lines += [_one_line(table.__doc__), "", *_markdown(table), ""]
    return "\n".join(lines)


def meanings(table: type[schema.Table]) -> dict[str, str]:
    """The docstring under each of a class's own fields."""
    (definition,) = ast.parse(inspect.getsource(table)).body
    found = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                found[key] = _one_line(text)
    return found


def _markdown(table: type[schema.Table]) -> list[str]:
    """A column with no entries is left out."""
    columns = zip(("Key", "Values", "Default", "Meaning"), *_rows(table), strict=True)
    head, *rows = zip(*(column for column in columns if any(column[1:])), strict=True)
    return [f"| {' | '.join(head)} |", "|---" * len(head) + "|", *(f"| {' | '.join(row)} |" for row in rows)]


def _rows(table: type[schema.Table]) -> Iterator[tuple[str, ...]]:
    fields = {field.name: field for field in msgspec.structs.fields(table)}
    for key, meaning in meanings(table).items():
        field = fields[key]
        is_empty = field.default in (None, (), msgspec.NODEFAULT)
        default = "Required" if field.required else "" if is_empty else f"`{json.dumps(field.default)}`"
        yield f"`{key}`", _values(types.type_info(field.type)), default, meaning.removesuffix(".")


def _values(kind: types.Type) -> str:
    match kind:
        case types.UnionType():
            choices = [_values(each) for each in kind.types if not isinstance(each, types.NoneType)]
            return "size" if choices == ["integer", "text"] else " or ".join(choices)
        case types.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case types.VarTupleType():
            return f"[{_values(kind.item_type)}, …]"
        case types.TupleType():
            return f"[{', '.join(map(_values, kind.item_types))}]"
        case types.DictType():
            return f"{{ name = {_values(kind.value_type)} }}"
        case types.IntType(ge=ge, le=le) | types.FloatType(ge=ge, le=le) if ge is not None:
            return f"{_PLAIN[type(kind)]} from {ge:,}" + ("" if le is None else f" to {le:,}")
    return _PLAIN[type(kind)]


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")

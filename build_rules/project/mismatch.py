"""Finds the key at which a TOML table breaks its schema, and explains the mistake in plain words."""

import json

import msgspec
from msgspec import inspect as types

from build_rules.base.errors import unknown
from build_rules.project.spelling import look_alike

Mismatch = tuple[tuple[str, ...], str, str]  # The keys, what is wrong, and the fix.


def respelt(table: object, schema: type[msgspec.Struct]) -> object:
    """Give each value that must be one of a few words the schema's spelling, so that "INT8" becomes "int8"."""
    if not isinstance(table, dict):
        return table
    kinds = {field.name: _kind_of(field.type) for field in msgspec.structs.fields(schema)}
    return {key: _respelt_value(value, kinds[key]) if key in kinds else value for key, value in table.items()}


def _kind_of(annotation: object) -> types.Type:
    """TOML has no None, so a table that may be left out, such as [audio], is simply a table."""
    kind = types.type_info(annotation)
    options = kind.types if isinstance(kind, types.UnionType) else ()
    given = [option for option in options if not isinstance(option, types.NoneType)]
    return given[0] if len(given) == 1 and isinstance(given[0], types.StructType) else kind


def _respelt_value(value: object, kind: types.Type) -> object:
    if isinstance(kind, types.StructType):
        return respelt(value, kind.cls)
    return look_alike(value, _words(kind)) or value if isinstance(value, str) else value


def _words(kind: types.Type) -> list[str]:
    options = kind.types if isinstance(kind, types.UnionType) else [kind]
    return [str(word) for option in options if isinstance(option, types.LiteralType) for word in option.values]


def find_mismatch(table: object, schema: type[msgspec.Struct], keys: tuple[str, ...]) -> Mismatch | None:
    if not isinstance(table, dict):
        return keys, f"{keys[-1]} must be a table, not {_shown(table)}", f"write [{'.'.join(keys)}] and its keys below"
    fields = {field.name: field for field in msgspec.structs.fields(schema)}
    for key, value in table.items():
        if key not in fields:
            return (*keys, key), *_unknown_key(key, schema, keys)
        kind = _kind_of(fields[key].type)
        if isinstance(kind, types.StructType):
            if found := find_mismatch(value, kind.cls, (*keys, key)):
                return found
        elif isinstance(kind, types.DictType) and isinstance(value, dict):
            for name, item in value.items():
                if not _fits({name: item}, fields[key].type):
                    return (*keys, key, name), _complaint(name, item, kind.value_type), ""
        elif not _fits(value, fields[key].type):
            return (*keys, key), _complaint(key, value, kind), ""
    for name, field in fields.items():
        if field.required and name not in table:
            return keys, f'the key "{name}" is missing', f"add {name} = ... as {_describe(types.type_info(field.type))}"
    return None


def _fits(value: object, annotation: object) -> bool:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError:
        return False
    return True


def _unknown_key(key: str, schema: type[msgspec.Struct], keys: tuple[str, ...]) -> tuple[str, str]:
    for field in msgspec.structs.fields(schema):
        if key in getattr(field.type, "__struct_fields__", ()):
            return f'"{key}" belongs under [{field.name}]', ""
    fix = f"a key of the file itself must stand above [{'.'.join(keys)}]" if keys else ""
    complaint = unknown("key", key, schema.__struct_fields__)
    return complaint, "" if complaint.endswith("?") else fix


def _complaint(key: str, value: object, kind: types.Type) -> str:
    if isinstance(value, str) and (words := _words(kind)):
        return unknown(key, value, words)
    return f"{key} must be {_describe(kind)}, not {_shown(value)}"


def _describe(kind: types.Type) -> str:
    match kind:
        case types.UnionType():
            return " or ".join(_describe(each) for each in kind.types if not isinstance(each, types.NoneType))
        case types.LiteralType():
            return "one of " + ", ".join(map(_shown, kind.values))
        case types.IntType() | types.FloatType():
            bounds = {"above": kind.gt, "from": kind.ge, "to": kind.le}
            noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
            return noun + "".join(f" {word} {bound}" for word, bound in bounds.items() if bound is not None)
        case types.VarTupleType():
            return f"a list in [ ], each item {_describe(kind.item_type)}"
        case types.TupleType():
            return f"a list of {len(kind.item_types)} items, each {_describe(kind.item_types[0])}"
        case types.BoolType():
            return "true or false"
        case types.StrType():
            return "a text in quotes"
        case _:
            return "a table"


def _shown(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)[:60]

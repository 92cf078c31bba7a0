"""Writes kmodels that nncase's compiler would not: by hand, or from a real one with taps in it."""

import math
import struct
from dataclasses import replace

from build_rules.model.convert.kmodel.bytecode import instructions
from build_rules.model.convert.kmodel.container import Function, Kmodel, Module, Parameter, Range, read_kmodel

INPUT, OUTPUT, RDATA, DATA, KPU = 0, 1, 2, 3, 64
TYPES = {"uint8": 4, "float16": 8, "float32": 9}


def numbers(*values):
    return b"".join(struct.pack("<Bi", 0x02, value) for value in values)


def address(location, offset=0):
    return struct.pack("<BBxI", 0x17, location, offset)


def shape(register, values):
    return numbers(*values) + bytes([0x31, register, len(values)])


def tensor_function(number, layout, *fields):
    return struct.pack(f"<BH{layout}", 0x5E, number, *fields)


def strides(extents):
    return [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]


def copy(source, result, extents, source_strides=None, dtype="uint8"):
    registers = shape(0, extents) + shape(1, source_strides or strides(extents)) + shape(2, strides(extents))
    return source + result + registers + tensor_function(0x09, "4B", TYPES[dtype], 0, 1, 2)


def parameters(location, shapes, start=0):
    for extents in shapes:
        size = math.prod(extents)
        yield Parameter(Range(location, "uint8", start, size), tuple(extents))
        start += size


def by_hand(text, inputs=((4,),), outputs=((4,),), others=(), data_bytes=0):
    main = Function(tuple(parameters(INPUT, inputs)), tuple(parameters(OUTPUT, outputs)), text)
    return pack(Kmodel((Module("stackvm", data_bytes, b"", (main,)), *others), 0, 0))


def pack_range(place):
    return struct.pack("<BB2xII", place.location, TYPES[place.dtype], place.start, place.size)


def pack(kmodel):
    head = struct.pack("<4s7I", b"LDMK", 5, 32, 0, 256, len(kmodel.modules), kmodel.entry_module, kmodel.entry_function)
    return head + b"".join(map(_module, kmodel.modules))


def _module(module):
    body, text = struct.pack("<B3xI", DATA, module.data_bytes), b""
    for function in module.functions:
        sides, described = (function.inputs, function.outputs), b""
        for side in sides:
            described += b"".join(pack_range(each.range) for each in side)
            described += b"".join(
                struct.pack(f"<{len(each.shape) + 1}I", len(each.shape), *each.shape) for each in side
            )
        pools = [sum(each.range.size for each in side) for side in sides]
        body += struct.pack("<8I", 32, 32 + len(described), *pools, *map(len, sides), len(text), len(function.text))
        body += described
        text += function.text
    for name, section in ((b".rdata", module.rdata), (b".text", text)):
        section += bytes(-len(section) % 8)
        body += struct.pack("<16s4I", name, 0, 0, len(section), 0) + section
    return struct.pack("<16s8I", module.kind.encode(), 1, 48, 48 + len(body), 1, 0, 2, len(module.functions), 0) + body


def tapped(content):
    """The same kmodel, with each tensor that it hands to the KPU's module, or gets back, as a further output."""
    kmodel = read_kmodel(content)
    module = kmodel.modules[kmodel.entry_module]
    (main,) = module.functions
    text, rest, outputs = b"", main.text, list(main.outputs)
    for call in (each for each in instructions(main.text) if each.name == "call"):
        before, code, rest = rest.partition(tensor_function(0x03, "IHBB", *call.fields))
        text += before + code
        while call.stack:
            place, _, extents, steps = call.address(), call.integer(), *(call.shape(call.integer()) for _ in range(2))
            start = max(each.range.start + each.range.size for each in outputs)
            outputs += parameters(OUTPUT, [extents], start=start)
            text += copy(address(place.location, place.offset), address(OUTPUT, start), extents, steps)
    modules = list(kmodel.modules)
    modules[kmodel.entry_module] = replace(module, functions=(Function(main.inputs, tuple(outputs), text + rest),))
    return pack(replace(kmodel, modules=tuple(modules)))

"""The vector unit on Python's integers, after the pseudo-code in section 1.8 of the ESP32-S3's manual.

Each register is one number, and lanes are cut from its bits. The emulator's C shares no code with this.
"""

import operator
import re

_LANEWISE = {"vadds": operator.add, "vmax": max, "vmin": min, "vcmp.lt": lambda x, y: -(x < y)}


def lanes(value, bits, count, signed=True):
    cut = [value >> bits * n & (1 << bits) - 1 for n in range(count)]
    return [lane - (lane >> bits - 1 << bits) * signed for lane in cut]


def joined(values, bits):
    return sum((value & (1 << bits) - 1) << bits * n for n, value in enumerate(values))


def saturated(value, bits, signed=True):
    lowest = -(1 << bits - 1) * signed
    return min(max(value, lowest), lowest + (1 << bits) - 1)


def execute(name, operands, state):
    """Change `state`, which has q, accx, qacc, sar_byte, memory and the values of the address registers s and d."""
    q, words = state.q, name.split(".")[1:]
    x, y = (q[operands.get(role, 0)] for role in "xy")
    kind = re.search(r"\.([su]?)(8|16|32)\b", name)
    signed, bits = (kind[1] != "u", int(kind[2])) if kind else (True, 8)
    xs, ys = (lanes(each, bits, 128 // bits, signed) for each in (x, y))

    def load(size):
        return int.from_bytes(state.memory[state.s // size * size :][:size], "little")

    def store(value, size):
        state.memory[state.s : state.s + size] = (value % (1 << 8 * size)).to_bytes(size, "little")

    match words:
        case ["vld", "l", *_]:
            q[operands["u"]] = q[operands["u"]] >> 64 << 64 | load(8)
        case ["vld", *_]:
            q[operands["u"]] = load(16)
        case ["ld", "128", "usar", _]:
            q[operands["u"]] = load(16)  # It also sets SAR_BYTE, which is how the test sets that for EE.SRC.Q.
        case ["vst", *_]:
            store(x, 8 if "64" in words else 16)
        case ["ld", "accx", _]:
            state.accx = load(8) % (1 << 40)
        case ["st", "accx", _]:
            store(state.accx, 8)
        case [("ld" | "st") as way, half, part, width, _]:
            at, size = 160 * (half == "qacc_h") + 128 * (part == "h"), int(width) // 8
            if way == "st":
                store(state.qacc >> at, size)
            else:
                state.qacc = state.qacc & ~((1 << 8 * size) - 1 << at) | load(size) << at
        case ["ldqa", *_]:
            state.qacc = joined(lanes(load(16), bits, 8, signed), 40)
        case ["mov", _, "qacc"]:
            state.qacc = joined(xs, 40)
        case ["zero", "qacc"]:
            state.qacc = 0
        case ["zero", "accx"]:
            state.accx = 0
        case ["zero", "q"]:
            q[operands["z"]] = 0
        case ["vmulas", _, "accx", *_]:
            total = lanes(state.accx, 40, 1)[0] + sum(map(operator.mul, xs, ys))
            state.accx = saturated(total, 40) % (1 << 40)
        case ["vmulas", _, "qacc", *_]:
            sums = map(operator.add, lanes(state.qacc, 40, 8, signed), map(operator.mul, xs, ys))
            state.qacc = joined([saturated(each, 40, signed) for each in sums], 40)
        case ["srcmb", *_]:
            shifted = [lane >> state.s % 64 for lane in lanes(state.qacc, 40, 8)]
            state.qacc, q[operands["z"]] = joined(shifted, 40), joined([saturated(each, 16) for each in shifted], 16)
        case ["src", "q"]:
            q[operands["z"]] = (y << 128 | x) >> 8 * state.sar_byte & (1 << 128) - 1
        case ["srci", "2q"]:
            q[operands["x"]], q[operands["y"]] = lanes((y << 128 | x) >> 8 * (operands["n"] + 1), 128, 2, False)
        case ["vzip", _]:
            both = joined([lane for pair in zip(xs, ys, strict=True) for lane in pair], bits)
            q[operands["x"]], q[operands["y"]] = lanes(both, 128, 2, False)
        case ["vunzip", _]:
            q[operands["x"]], q[operands["y"]] = (joined((xs + ys)[first::2], bits) for first in (0, 1))
        case ["andq"]:
            q[operands["z"]] = x & y
        case _:
            results = map(_LANEWISE[".".join(words[:-1])], xs, ys)
            q[operands["z"]] = joined([saturated(each, bits) for each in results], bits)
    if words[0] == "vmulas" and "ld" in words:
        q[operands["u"]] = load(16)
    state.s += state.d if "d" in operands else operands.get("i", 0)

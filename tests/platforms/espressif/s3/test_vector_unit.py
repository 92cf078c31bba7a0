"""The emulator's trap handler: what each vector instruction does, how it is counted and priced, and how it faults."""

import random
import struct
from types import SimpleNamespace

import pytest

from build_rules.platforms.espressif.s3.instructions import INSTRUCTIONS, accessed_bytes
from tests.firmware.workshop import read_until
from tests.platforms.espressif.s3 import manual

pytestmark = pytest.mark.slow

CASES = 24  # For each instruction.
# The vectors, QACC's halves, ACCX, the memory that the instruction may use, SAR_BYTE, and the registers s and d.
STATE = struct.Struct("<128s20s12x20s12x8s8x48sIii4x")
MEMORY = 208
APP = """
    #include <stdio.h>
    extern void (*const cases[])(void *state);
    int main(void) {
        static _Alignas(16) char state[%d];
        for (int i = 0; cases[i]; i++) {
            fread(state, 1, sizeof state, stdin);
            cases[i](state);
            edge_put(state, sizeof state);
        }
    }
"""


def spelt(name, **operands):
    word, fields = each = INSTRUCTIONS[name]
    for role, bits, step in fields:
        word |= sum((operands.get(role, 0) // step >> n & 1) << bit for n, bit in enumerate(bits))
    return f".byte {', '.join(map(str, word.to_bytes(each.size, 'little')))}\n"


def moving_state(way):
    """Load or store the unit's registers at a2."""
    vectors = [spelt(f"ee.v{way}.128.ip", u=n, x=n, s=3, i=16) for n in range(8)]
    halves = [spelt(f"ee.{way}.qacc_{half}.{part}.ip", s=3, i=16) for half in "lh" for part in ("l.128", "h.32")]
    return "".join(["mov a3, a2\n", *vectors, *halves, spelt(f"ee.{way}.accx.ip", s=3)])


def extreme(rng, bits, count):
    edges = (0, 1, -1, (1 << bits - 1) - 1, -(1 << bits - 1), (1 << 15) - 1, 1 << 15, ~(1 << 15), (1 << 32) - 1)
    return manual.joined([rng.choice((rng.choice(edges), rng.getrandbits(bits))) for _ in range(count)], bits)


def random_case(name, rng):
    operands = {field.role: rng.choice(field.values) for field in INSTRUCTIONS[name].fields}
    operands |= {
        role: number for role, number in zip("sd", rng.sample(range(4, 12), 2), strict=True) if role in operands
    }
    if "zip" in name or "2q" in name:
        operands["x"], operands["y"] = rng.sample(range(8), 2)
    grid = 1 if "usar" in name else accessed_bytes(name)
    state = SimpleNamespace(
        q=[extreme(rng, bits, 128 // bits) for bits in rng.choices((8, 16, 32), k=8)],
        qacc=extreme(rng, 40, 8),
        accx=extreme(rng, 40, 1),
        memory=bytearray(rng.randbytes(48)),
        sar_byte=rng.randrange(16),
        s=rng.randrange(0, 32, grid) if grid else rng.randrange(128),
        d=rng.randrange(-999, 999),
    )
    return name, operands, state


def packed(state):
    qacc = state.qacc.to_bytes(40, "little")
    registers = (
        manual.joined(state.q, 128).to_bytes(128, "little"),
        qacc[:20],
        qacc[20:],
        state.accx.to_bytes(8, "little"),
    )
    return STATE.pack(*registers, bytes(state.memory), state.sar_byte, state.s, state.d)


def function_of(name, operands):
    s, d = operands.get("s", 4), operands.get("d", 3)
    base = f"movi a0, {MEMORY}; add a0, a0, a2" if accessed_bytes(name) else "movi a0, 0"
    return f"""
        addi a1, a1, -16; s32i a0, a1, 0
        l32i a3, a2, 256; add a3, a3, a2
        {spelt("ee.ld.128.usar.ip", s=3)}
        call0 load_state
        {base}; l32i a{s}, a2, 260; add a{s}, a{s}, a0; l32i a{d}, a2, 264
        {spelt(name, **operands)}
        sub a{s}, a{s}, a0; s32i a{s}, a2, 260
        call0 store_state
        l32i a0, a1, 0; addi a1, a1, 16; ret
    """


def test_each_instruction_does_what_the_manual_says(workshop):
    rng = random.Random(3)
    cases = [random_case(name, rng) for name in INSTRUCTIONS for _ in range(CASES)]
    functions = {f"case_{n}": function_of(*case[:2]) for n, case in enumerate(cases)}
    table = f".data; .balign 4; .global cases; cases: .word {', '.join(functions)}, 0\n.text\n.begin no-longcalls\n"
    functions |= {"load_state": moving_state("ld") + "ret", "store_state": moving_state("st") + "ret"}
    code = table + "".join(f".balign 4\n{label}: {body}\n" for label, body in functions.items()) + ".end no-longcalls\n"
    main = '#include "edge_console.h"\n' + APP % STATE.size
    with workshop.build(files={"app/main.c": main, "app/cases.S": code}).boot() as link:
        read_until(link, lambda banner: banner.endswith(b"\n"))
        for name, operands, state in cases:
            link.write(packed(state))
            manual.execute(name, operands, state)
            answer = read_until(link, lambda data: len(data) >= STATE.size)[: STATE.size]
            assert answer.hex(" ", -16) == packed(state).hex(" ", -16), (name, operands)

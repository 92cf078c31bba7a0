"""The emulator's trap handler: what each vector instruction does, how it is counted and priced, and how it faults."""

import random
import struct
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices.connection import open_device
from build_rules.platforms.espressif.s3.instructions import INSTRUCTIONS, accessed_bytes
from build_rules.project.board import Speed
from tests.firmware.workshop import Probe, order, read_until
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


LOAD, ADD = spelt("ee.vld.128.ip", u=1, s=4, i=0), spelt("ee.vadds.s16", z=2, x=1, y=3)
OTHER, NOP = spelt("ee.vadds.s16", z=2, x=4, y=3), "_nop\n"
# The body of a LOOP, with a4 at the weights, and its instructions and cycles by section 1.7 of the manual.
LOOPS = {
    "vectors only": (LOAD + OTHER + ADD, 3, 3),
    "a load that is used at once": (LOAD + ADD + OTHER, 3, 4),
    "across the end of the loop": (ADD + LOAD, 2, 3),
    "a scalar first": (NOP + LOAD + NOP + ADD, 4, 4),
    "a scalar last": (spelt("ee.vmulas.s8.accx.ld.ip", u=1, s=4, i=16, x=1) + OTHER + NOP, 3, 3),
}
# Each is given the address in a2.
FAULTS = {
    "unaligned": (
        spelt("ee.vld.128.ip", s=2),
        0x3FCE0008,
        r"unaligned load or store \(cause 9\) at address 0x3fce0008",
    ),
    "null": (spelt("ee.vst.128.ip", s=2), 16, r"store prohibited \(cause 29\) at address 0x00000010"),
    "flash": (spelt("ee.vst.128.ip", s=2), 0x3C000000, "store to flash"),
    "unknown": (".byte 0xF4, 0xFF, 0xFF\n", 0, "illegal instruction"),
    "off": ("movi a3, 1; .byte 0x30, 224, 0x13; rsync\n" + OTHER, 0, r"the vector unit is off \(cause 35\)"),
}
PROBE = """
    unsigned probe_arena[100] __attribute__((section(".bss.edge_arena.probe"), aligned(16)));
    void *probe_input(int index) { return probe_arena + 2 * index; }
    const void *probe_output(int index) { return probe_arena + 2; }
    void probe_reset(void) {}
    extern void (*const deeds[])(unsigned);
    int probe_run(void) { return probe_arena[1] ? deeds[probe_arena[0]](probe_arena[1] - 1), 0 : 0; }
"""


@dataclass(frozen=True)
class Deeds(Probe):
    """A model that runs one of LOOPS or FAULTS. It takes its number plus 1, since the self-test gives it 0."""

    def write(self, codegen, selftest):
        super().write(codegen, selftest)
        loop = "movi a4, probe_weights; .byte 0x76, 0x82, 2f - 1f - 1\n1: {}2:"
        deeds = [
            *(loop.format(body) for body, _, _ in LOOPS.values()),
            *(OTHER + code for code, _, _ in FAULTS.values()),
        ]
        text = "".join(
            f".balign 4; .type deed_{n}, @function; deed_{n}: {code} ret; .size deed_{n}, . - deed_{n}\n"
            for n, code in enumerate(deeds)
        )
        table = f".data; .balign 4; .global deeds; deeds: .word {', '.join(f'deed_{n}' for n in range(len(deeds)))}"
        (codegen / "probe.c").write_text(PROBE)
        weights = codegen / "probe_weights.S"
        weights.write_text(
            f".section .rodata.edge_weights.probe\n.balign 16\n{weights.read_text()}\n{table}\n.text\n{text}"
        )


@pytest.fixture(scope="module")
def deeds(workshop):
    return workshop.build([Deeds()])


def test_loops_are_counted_exactly_and_priced_with_their_stalls(deeds):
    hardware = replace(deeds.hardware, speed=Speed(240, "dio", 40))
    with open_device(hardware, deeds.files, None, print, estimate=True) as device:
        for number, (name, (_, instructions, cycles)) in enumerate(LOOPS.items()):
            few, many = (device.run(0, [order(number, n + 1), bytes(300)], metered=True) for n in (1000, 3000))
            assert many.instructions - few.instructions == 2000 * instructions, name
            assert device.meter.last_lap.instructions - many.instructions in range(150), name
            assert (many.work.cycles - few.work.cycles) / 2000 == pytest.approx(cycles, 0.01), name
        assert many.work.misses - few.work.misses == 2000 * 16 // 32, "the last loop reads the weights in turn"


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_a_run_of_vector_instructions_names_its_function(deeds, name):
    number, (_, address, cause) = len(LOOPS) + list(FAULTS).index(name), FAULTS[name]
    with deeds.device() as device, pytest.raises(EdgeError, match=f"(?s){cause}.* is in deed_{number}"):
        device.run(0, [order(number, address + 1), bytes(300)])

"""The helpers that stand in for what libgcc lacks, against this machine's own arithmetic."""

import itertools
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.firmware.workshop import read_until

pytestmark = pytest.mark.slow

TYPES = {"f64": np.float64, "f32": np.float32, "i64": np.int64, "u64": np.uint64, "i32": np.int32, "u32": np.uint32}
FLOATS, INTEGERS = ["f64", "f32"], ["i64", "u64", "i32", "u32"]
COUNT = 1500
BATCH = 2000  # Fits a pipe's buffer, so that neither side waits for the other.


@pytest.fixture(scope="module")
def calculate(workshop):
    with workshop.app(Path(__file__).with_name("calculator.c").read_text()).boot() as emulator:
        read_until(emulator, lambda data: b"\n" in data)

        def on_device(name, a, b, dtype):
            pairs = np.stack([each.view(f"u{each.itemsize}").astype("<u8") for each in (a, b)], axis=1)
            answers = b""
            for start in range(0, len(pairs), BATCH):
                batch = pairs[start : start + BATCH]
                emulator.write(struct.pack("<16sI", name.encode(), len(batch)) + batch.tobytes())
                size = 8 * len(batch)
                answers += read_until(emulator, lambda data, size=size: len(data) == size)
            return np.frombuffer(answers, "<u8").astype(f"u{np.dtype(dtype).itemsize}").view(dtype)

        with np.errstate(all="ignore"):
            yield on_device


def operands(kind):
    """Every pair of edge cases, then random pairs: of any size, of like size, and with few bits set, which tie."""
    dtype, rng = np.dtype(TYPES[kind]), np.random.default_rng(7)
    bits, width = np.dtype(f"u{dtype.itemsize}"), 8 * dtype.itemsize

    def noise():
        return np.frombuffer(rng.bytes(COUNT * dtype.itemsize), bits)

    def shifted():
        return noise() >> rng.integers(0, width, COUNT).astype(bits)

    if kind in FLOATS:
        info = np.finfo(dtype)
        edges = [0, 0.5, 1, 1 + info.eps, 2 - info.eps, 3, info.eps / 2, info.tiny, info.max, np.inf, np.nan]
        edges += [info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny - info.smallest_subnormal]
        edges = np.array(edges + [-edge for edge in edges], dtype)
        sign, one = bits.type(1 << width - 1), np.array(1, dtype).view(bits)
        near, sparse = noise(), [one ^ (noise() & noise() & noise() & noise()) >> bits.type(6) for _ in range(2)]
        pairs = [(noise(), noise()), (near, near ^ shifted() ^ noise() & sign), sparse, (shifted(), sparse[0])]
    else:
        info = np.iinfo(dtype)
        edges = np.array([0, 1, 2, 0xFFFF, 0x10000, (1 << 24) + 1, info.max - 1, info.max, info.min + 1], dtype)
        pairs = [(noise(), noise()), (noise(), shifted()), (-shifted(), shifted()), (shifted(), -shifted())]
    pairs.append(np.array(list(itertools.product(edges, edges))).T.copy())
    return tuple(np.concatenate([pair[side].view(dtype) for pair in pairs]) for side in (0, 1))


def assert_same_bits(got, want, *inputs):
    differs = (got.view(f"u{got.itemsize}") != want.view(f"u{want.itemsize}")) & ~(np.isnan(got) & np.isnan(want))
    assert len(got) > 100
    assert not differs.any(), [each[differs][:3] for each in (*inputs, got, want)]


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("operation", ["add", "subtract", "multiply", "divide", "less", "equal"])
def test_floating_point_is_ieee_754_to_the_bit(calculate, kind, operation):
    a, b = operands(kind)
    want = getattr(np, operation)(a, b)
    want = want.astype(np.uint32) if want.dtype == bool else want
    assert_same_bits(calculate(f"{kind} {operation}", a, b, want.dtype), want, a, b)


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.parametrize("operation", ["multiply", "divide", "fmod"])
def test_integers_multiply_and_divide_as_in_c(calculate, kind, operation):
    a, b = operands(kind)
    defined = (b != 0) & (a != np.iinfo(a.dtype).min)
    a, b = a[defined], b[defined]
    want = (a - np.fmod(a, b)) // b if operation == "divide" else getattr(np, operation)(a, b)
    assert_same_bits(calculate(f"{kind} {operation}", a, b, a.dtype), want, a, b)


@pytest.mark.parametrize(("kind", "wide"), [("u32", np.uint64), ("i32", np.int64)])
def test_a_widening_product_keeps_its_high_half(calculate, kind, wide):
    a, b = operands(kind)
    assert_same_bits(calculate(f"{kind} widening", a, b, wide), a.astype(wide) * b.astype(wide), a, b)


@pytest.mark.parametrize(
    ("source", "result"), [pair for pair in itertools.permutations(TYPES, 2) if set(pair) & set(FLOATS)]
)
def test_conversions_round_as_in_c(calculate, source, result):
    a = operands(source)[0]
    if source in FLOATS:
        # Most random doubles are beyond the range of every other type.
        scales = np.random.default_rng(8).integers(-160 if result == "f32" else -2, 130, len(a))
        a = np.concatenate([a, np.ldexp(np.frexp(a)[0], scales).astype(a.dtype)])
    if result in INTEGERS:
        info = np.iinfo(TYPES[result])
        a = a[(np.trunc(a) >= float(info.min)) & (a < float(info.max + 1))]
    assert_same_bits(calculate(f"{source} {result}", a, a, TYPES[result]), a.astype(TYPES[result]), a)


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.parametrize("function", ["sqrt", "exp", "log", "sin", "tanh", "floor", "rint"])
def test_libm_is_within_a_few_units_in_the_last_place(calculate, kind, function):
    a = np.random.default_rng(9).uniform(0.01, 30, 200).astype(TYPES[kind])
    want = getattr(np, function)(a.astype(np.float64)).astype(a.dtype)
    np.testing.assert_array_max_ulp(calculate(f"{kind} {function}", a, a, a.dtype), want, maxulp=3)


def test_no_helper_that_the_libraries_call_is_missing(workshop):
    def output(tool, *arguments):
        return subprocess.check_output([f"xtensa-lx106-elf-{tool}", *arguments], text=True, stderr=subprocess.DEVNULL)

    libraries = [output("gcc", f"-print-file-name=lib{name}.a").strip() for name in ("c", "m", "gcc")]
    symbols = [line.split() for line in output("nm", *libraries, *workshop.runtime().rglob("*.o")).splitlines()]
    wanted = {words[1] for words in symbols if words[:1] == ["U"]}
    defined = {words[2] for words in symbols if len(words) == 3}
    assert "__muldf3" in wanted
    assert {name for name in wanted - defined if name.startswith("__") and name[-1] in "23if"} == set()

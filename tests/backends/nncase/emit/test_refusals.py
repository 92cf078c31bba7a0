"""Kmodels that cannot become firmware."""

import random
import re
import subprocess

import pytest

from build_rules.backends.nncase.emit import codegen
from build_rules.backends.nncase.emit.program import build_program
from build_rules.backends.nncase.placement import Layer
from build_rules.base.errors import EdgeError
from build_rules.base.signature import KmodelInterface, Tensor
from build_rules.model.convert.kmodel.container import Module, read_kmodel
from build_rules.project.firmware import SHIPPED
from tests.backends.nncase.emit import handmade
from tests.backends.nncase.emit.writer import INPUT, OUTPUT, RDATA, address, by_hand, copy, tensor_function
from tests.corpus import corpus

COPY = copy(address(INPUT), address(OUTPUT), [4])


def refusal(content):
    with pytest.raises(EdgeError) as caught:
        build_program(read_kmodel(content))
    return caught.value


def test_all_that_is_lacking_is_named_in_one_error():
    top_k, gru = tensor_function(0x23, "21x"), tensor_function(0x27, "4x")
    halves = copy(address(INPUT), address(OUTPUT), [2], dtype="float16")
    branch = b"\x56\0\0\0\0"
    error = refusal(by_hand(top_k + COPY + gru + halves + top_k + branch, others=[Module("k510", 0, b"", ())]))
    assert error.details == (
        'the module "k510"',
        "the operator topk (2 times)",
        "the operator gru",
        "tensors of float16",
        "the opcode 0x56, after which the bytecode cannot be read",
    )
    assert 'sdk = "kendryte"' in error.fix


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (copy(address(INPUT), address(OUTPUT, 1), [4]), "reaches outside its memory"),
        (copy(address(INPUT, 1), address(OUTPUT), [3], [-1]), "reaches outside its memory"),
        (copy(address(RDATA), address(OUTPUT), [4]), "reaches outside its memory"),
        (copy(address(9), address(OUTPUT), [4]), "memory of an unknown kind, 9"),
        (copy(address(INPUT), b"", [4]), "copy lacks an address"),
        (COPY[:-1], "the bytecode is cut short"),
    ],
)
def test_bytecode_that_would_spoil_memory_is_refused(text, complaint):
    assert complaint in refusal(by_hand(text)).what


def test_kmodels_of_older_releases_are_refused():
    assert "version 4, from nncase 0.2" in refusal(corpus("nncase/iris.kmodel").read_bytes()).what
    assert "not from nncase 1.9" in refusal(corpus("nncase/yolox_nano_224.kmodel").read_bytes()).what


@pytest.mark.slow
def test_no_damage_ends_in_a_traceback():
    content, dice, refused = handmade.kmodel(), random.Random(0), 0
    for length in range(0, len(content), 37):
        refusal(content[:length])
    for _ in range(600):
        damaged = bytearray(content)
        damaged[dice.randrange(len(content))] = dice.choice([0, 1, 0x7F, 0x80, 0xFF, dice.randrange(256)])
        try:
            build_program(read_kmodel(bytes(damaged)))
        except EdgeError:
            refused += 1
    assert refused > 150


def test_a_description_of_another_kmodel_is_refused():
    other = KmodelInterface((Tensor("x", "uint8", (4,)),), (Tensor("y", "uint8", (5,)),))
    with pytest.raises(EdgeError, match="not those of its description"):
        codegen.describe("m", other, build_program(read_kmodel(by_hand(COPY))))


def test_a_layer_is_named_in_the_c_and_its_name_stays_text(tmp_path):
    program, tensors = build_program(read_kmodel(by_hand(COPY))), (Tensor("x", "uint8", (4,)),)
    code = codegen.describe("m", KmodelInterface(tensors, tensors), program)
    codegen.write_c(code, program, tmp_path, [Layer("stem */ é ??/\n#error " + "long" * 60, "Copy", "CPU", (4,))])
    source = (tmp_path / "m.c").read_text()
    assert re.search(r"/\* stem [^;]*longlong \*/\n    copy_0\(\);", source)
    assert max(map(len, source.splitlines())) <= 120
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *strict, "-I", SHIPPED / "boards/k210", tmp_path / "m.c"], check=True)

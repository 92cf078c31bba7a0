"""`verify:T`."""

import re
from collections import Counter

import numpy as np
import pytest

from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow


def test_the_example_equals_its_reference_and_is_cached(example):
    example.doit("verify:esp32")
    report = example.json("build/esp32/verify.json")
    assert (report["schema"], report["ok"], report["ran_on"], report["firmware"]) == (1, True, "emulator", "shipped")
    digits = report["models"]["digits"]
    assert (digits["samples"], digits["max_abs_error"], digits["top1_agreement"]) == (100, 0, 1)
    assert digits["accuracy"] >= 0.95
    assert digits["weight_bytes"] == (example / "build/esp32/codegen/digits_weights.bin").stat().st_size
    assert min(digits["instructions"], digits["arena_bytes"], digits["code_bytes"]) > 1000
    assert [layer["kind"] for layer in digits["layers"]][-1] == "softmax"
    assert 0 <= digits["instructions"] - sum(layer["instructions"] for layer in digits["layers"]) < 100
    assert "equals tflite-micro bit for bit on 100 samples" in example.doit("verify:esp32")
    assert example.outcomes()["verify:esp32"] == "current"


def test_the_confusion_matrix_counts_what_infer_says_of_each_folder(example):
    said = re.findall(r"digits-test/(\w+)/\S+: (\w+) ", example.doit("infer:esp32", "--input", "models/digits-test"))
    example.doit("verify:esp32")
    matrix = example.json("build/esp32/verify.json")["models"]["digits"]["confusion"]
    names = matrix["labels"]
    cells = {(names[cell["actual"]], names[cell["predicted"]]): cell["samples"] for cell in matrix["cells"]}
    assert cells == Counter(said)
    assert len(cells) > len(names)


def test_wrong_preprocessing_misses_the_accuracy_gate(example):
    example.write("models/digits.toml", (example / "models/digits.toml").read_text().replace("[0, 1]", "[1, 0]"))
    assert "models/digits.toml: digits misses its [verify] gates\n  min_accuracy is 0.95" in example.fails("verify")
    assert not example.json("build/esp32/verify.json")["ok"]


def test_firmware_that_computes_wrongly_is_caught(example):
    board = REPOSITORY / "firmware/boards/esp32"
    for file in board.iterdir():
        example.write(f"firmware/boards/esp32/{file.name}", file.read_bytes())
    text = (board / "board.toml").read_text()
    # The model's code is compiled with a header that reads every int8 as unsigned.
    header = example.write("off.h", "#ifndef __ASSEMBLER__\n#include <stdint.h>\n#define int8_t uint8_t\n#endif\n")
    flags = f'model_flags = "-iquote {header.parent} -include {header} '
    example.write("firmware/boards/esp32/board.toml", text.replace('model_flags = "', flags))
    assert "digits differs from tflite-micro on" in example.fails("verify:esp32")
    report = example.json("build/esp32/verify.json")
    assert (report["ok"], report["models"]["digits"]["max_abs_error"] > 0) == (False, True)


def test_several_models_and_an_own_app_are_verified_through_the_harness_on_a_port(example):
    example.write("models/2nd try.tflite", (example / "models/digits.tflite").read_bytes())
    example.write("app/main.c", '#include "m_2nd_try.h"\nint main(void) { return m_2nd_try_run(); }\n')
    example.add_target("esp32", ["digits", "2nd try"], 'app = "../app"')
    output = example.doit("verify:esp32", "--port", "virtual")
    assert "the built-in app runs the same models in its place" in output
    report = example.json("build/esp32/verify.json")
    assert (report["ok"], report["ran_on"], report["firmware"]) == (True, "emulator", "harness")
    assert {name: row["samples"] for name, row in report["models"].items()} == {"digits": 100, "2nd try": 8}
    np.save(example / "x.npy", np.zeros((2, 8, 8, 1), np.int8))
    assert "give --model one of digits, 2nd try" in example.fails("infer:esp32", "--input", "x.npy")


def test_a_precision_that_the_model_lacks_is_refused(example):
    example.add_target("esp32", ["digits"], 'precision = "float32"')
    assert 'the model is int8, and a target asks for precision = "float32"' in example.fails()
    example.add_target("esp32", ["digits"], 'precision = "int8"')
    example.doit("codegen:esp32")
    assert (example / "build/models/digits/digits.int8.tflite").read_bytes() == (
        example / "models/digits.tflite"
    ).read_bytes()

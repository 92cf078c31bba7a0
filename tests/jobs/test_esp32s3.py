"""Where the ESP32-S3's weights go, as its users meet it."""

import shutil

import pytest

from tests.projects import Project

pytestmark = pytest.mark.slow

APP = '#include "digits.h"\n#include "twin.h"\nint main(void) { return digits_run() + twin_run(); }'


def test_weights_take_only_the_ram_that_is_left_and_verify_times_them_where_they_ship(tmp_path):
    project = Project(tmp_path / "project").add_example()
    shutil.copy(project / "models/digits.tflite", project / "models/twin.tflite")
    project.write("app/main.c", APP)

    def build(memory):
        project.write("targets/t.toml", f'board = "esp32s3"\nmodels = ["digits", "twin"]\napp = "../app"\n{memory}')
        output = project.doit("verify:t", "memory:t")
        assert output.count("equals tflite-micro bit for bit") == 2
        (ram,) = (each for each in project.json("build/t/memory.json")["regions"] if each["name"] == "dram0_0_seg")
        found = project.json("build/t/verify.json")["models"]
        return (
            output,
            ram["length"] - ram["used"],
            found["twin"]["estimated_microseconds"],
            found["twin"]["weight_bytes"],
        )

    output, free, fast, weights = build("")
    assert "with the weights of digits, twin in RAM" in output
    output, free, slow, _ = build(f"memory.heap = {free + weights // 2}")
    assert "with the weights of digits in RAM" in output
    assert 0 < free < weights
    assert slow > fast + 100

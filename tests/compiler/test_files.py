"""The generated files, as a compiler, a linker and an app see them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from build_rules.backends.tvm.codegen import generate
from build_rules.base.signature import ModelCode, Tensor
from tests.compiler.host import STRICT, assert_exact, run_tool, tflite_micro
from tests.tflite_models import Net

HOSTILE = '*/ #error </script> /* ??/\n#error "é\u202e" {{ 7 * 7 }} \\'


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    quantised, real = Net(), Net()
    quantised.softmax(quantised.dense(quantised.input((2, 9), scale=0.25, zero_point=-7, name="features"), 4))
    real.softmax(real.dense(real.input((1, 5), "float32"), 3))
    return {
        name: net.save(tmp_path_factory.mktemp("net")) for name, net in (("wake-word", quantised), ("2nd net", real))
    }


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("codegen")
    generate(models=models, folder=folder, isa="xtensa")
    return folder


@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_models_link_into_one_app(language, models, folder, tmp_path):
    sources = [*folder.glob("*.c"), *folder.glob("*.S")]
    run_tool("cc", *STRICT, "-O2", f"-I{folder}", "-c", *sources, cwd=tmp_path)
    compiler, app = tool("cc" if language == "c" else "c++"), Path(__file__).with_name("two_models.c")
    objects = list(tmp_path.glob("*.o"))
    run_tool(compiler, "-Wall", f"-I{folder}", *objects, "-x", language, app, "-lm", "-o", "app", cwd=tmp_path)

    (first,) = tflite_micro(models["wake-word"])(np.full((2, 9), 9, np.int8))
    (second,) = tflite_micro(models["2nd net"])(np.full((1, 5), 0.5, np.float32))
    assert run_tool("./app", cwd=tmp_path).splitlines() == [
        "shape 2 9",
        "counts 1 1",
        "sizes 5 20",
        "quantisation 0.25 7",
        "null 1 1 1",
        f"first {first[0, 0]}",
        f"second {second[0, 0]:.3f}",
    ]


@pytest.mark.parametrize(("compiler", "profiles"), [("cc", False), ("xtensa-lx106-elf-gcc", True)])
def test_only_the_interface_arena_and_weights_are_visible_to_the_linker(compiler, profiles, folder, tmp_path):
    """Every firmware is compiled to profile, and any other name that starts with the model's may be the app's own."""
    sources = [folder / "wake_word.c", folder / "wake_word_weights.S"]
    flags = [*STRICT, "-O2", f"-I{folder}", "-idirafter", "/usr/lib/xtensa-lx106-elf/include"]
    flags += ["-DEDGE_PROFILE"] * profiles
    run_tool(tool(compiler), *flags, "-nostdlib", "-r", *sources, "-o", "model.o", cwd=tmp_path)
    code = msgspec.json.decode((folder / "wake_word.json").read_bytes(), type=ModelCode)

    with (tmp_path / "model.o").open("rb") as file:
        elf = ELFFile(file)
        symbols = {
            symbol.name.removeprefix("wake_word_"): symbol
            for symbol in elf.get_section_by_name(".symtab").iter_symbols()
            if symbol["st_info"]["bind"] == "STB_GLOBAL" and symbol["st_shndx"] != "SHN_UNDEF"
        }

        def placement(symbol):
            section = elf.get_section(symbol["st_shndx"])
            return section.name, section["sh_type"], section["sh_addralign"], symbol["st_size"]

        ours = ["edge_profile_wake_word"] * profiles
        assert set(symbols) == {"input", "output", "run", "reset", "arena", "weights", *ours}
        assert placement(symbols["arena"]) == (".bss.edge_arena.wake_word", "SHT_NOBITS", 16, code.arena_bytes)
        assert placement(symbols["weights"]) == (
            ".rodata.edge_weights.wake_word",
            "SHT_PROGBITS",
            16,
            code.weight_bytes,
        )


def test_the_description_gives_the_interface(folder):
    code = msgspec.json.decode((folder / "wake_word.json").read_bytes(), type=ModelCode)
    assert code.name == "wake-word"
    assert code.inputs == (Tensor("features", "int8", (2, 9), 0.25, -7),)
    assert (code.outputs[0].shape, code.outputs[0].scale, code.outputs[0].zero_point) == ((2, 4), 1 / 256, -128)


def test_names_from_the_model_stay_text(tmp_path):
    net = Net()
    net.dense(net.input((1, 4), name=HOSTILE), 3, name=HOSTILE)
    path = net.save(tmp_path)
    model = assert_exact(path, tmp_path)
    assert model.code.inputs[0].name == HOSTILE
    assert "{{ 7 <U+002A> 7 }}" in model.source

    generate(models={f"x{HOSTILE}": path}, folder=tmp_path, isa="xtensa")
    run_tool("cc", *STRICT, "-c", *tmp_path.glob("x*.c"), *tmp_path.glob("x*.S"), cwd=tmp_path)


@pytest.mark.slow
def test_the_bytes_do_not_depend_on_the_folder_or_the_hash_seed(models, folder, tmp_path):
    copies = [shutil.copy(path, tmp_path / f"{index}.tflite") for index, path in enumerate(models.values())]
    (tmp_path / "again").mkdir()
    script = (
        "import sys; from pathlib import Path; from build_rules.backends.tvm.codegen import generate;"
        "out, a, b = map(Path, sys.argv[1:]); generate(models={'2nd net': b, 'wake-word': a}, folder=out, isa='xtensa')"
    )
    command = [sys.executable, "-c", script, tmp_path / "again", *copies]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=os.environ | {"PYTHONHASHSEED": "123"}, check=True)

    def contents(where):
        return {path.name: path.read_bytes() for path in where.iterdir()}

    assert len(contents(folder)) == 10
    assert contents(tmp_path / "again") == contents(folder)

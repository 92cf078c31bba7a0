"""The TOML files: what they mean, and what is said when they are wrong."""

import codecs
from pathlib import Path

import pytest

from build_rules.base.errors import EdgeError
from build_rules.project.firmware import SHIPPED
from build_rules.project.load import load_project

TARGET = 'board = "esp32"\nmodels = ["kws"]\n'
SOURCE = 'source = "kws.tflite"\n'


def complaint():
    with pytest.raises(EdgeError) as caught:
        load_project()
    return str(caught.value)


def test_a_bare_model_and_two_lines_take_the_boards_defaults(project):
    (target,) = load_project().targets
    assert [(model.name, model.source.path) for model in target.models] == [("kws", Path("models/kws.tflite"))]
    assert (target.cpu_mhz, target.baud, target.flash_size, target.default) == (40, 115200, 4 << 20, True)
    assert (target.memory.arena, target.memory.heap, target.memory.stack) == ("dram0_0_seg", 0, 8192)


@pytest.mark.parametrize("size", ['"50K"', '"50k"', '"50 KiB"', '"50KB"', '"0xC800"', "0xC800", "51200", '"51200"'])
def test_sizes_are_read_as_people_write_them(project, size):
    project.write("targets/t.toml", f"{TARGET}[memory]\nheap = {size}")
    assert load_project().targets[0].memory.heap == 51200


def test_a_budget_is_bytes_or_a_share_of_its_region(project):
    project.write("targets/t.toml", TARGET + '[memory]\nbudget = { dram0_1_seg = "95%", iram0_0_seg = "1.5K" }')
    assert load_project().targets[0].memory.budget == {"dram0_1_seg": 104_530, "iram0_0_seg": 1536}


@pytest.mark.parametrize(
    "saved",
    [codecs.BOM_UTF8 + TARGET.encode(), TARGET.replace("\n", "\r\n").encode(), TARGET.encode("utf-16")],
    ids=["bom", "crlf", "utf-16"],
)
def test_a_file_saved_on_windows_means_the_same(project, saved):
    clean = load_project()
    project.write("targets/t.toml", saved)
    assert load_project() == clean


def test_paths_are_relative_to_their_file_and_may_lead_anywhere(project, tmp_path):
    project.write("models/kws.toml", "source = '..\\..\\far away\\net.onnx'\nlabels = '../names.txt'")
    (project / "models/kws.tflite").unlink()
    (model,) = load_project().models
    assert (model.source.path, model.source.origin) == (tmp_path / "far away/net.onnx", "models/kws.toml:1")
    assert model.labels.path == Path("names.txt")


def test_a_file_that_a_toml_names_is_no_model_of_its_own(project):
    project.write("models/v2.onnx", "")
    project.write("models/best.toml", 'source = "v2.onnx"')
    project.write("models/._best.toml", b"\0\5")
    assert [model.name for model in load_project().models] == ["best", "kws"]


def test_two_files_with_one_stem_are_an_error_only_when_used(project):
    for suffix in ("onnx", "tflite"):
        project.write(f"models/other.{suffix}", "")
    assert [model.name for model in load_project().models] == ["kws"]
    project.write("models/kws.onnx", "")
    assert complaint().startswith('targets/t.toml:2: the model "kws" could be models/kws.onnx and models/kws.tflite')


def test_a_board_is_a_folder_of_data_in_the_project(project):
    shipped = Path(__file__).parents[2] / "firmware/boards/esp32/board.toml"
    project.write("firmware/boards/mine/board.toml", shipped.read_text().replace("baud = 115200", "baud = 9600"))
    project.write("targets/t.toml", TARGET.replace("esp32", "mine"))
    assert load_project().targets[0].baud == 9600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('board = "esp32"\n\nmodels = ["kws2"]', ':3: unknown model "kws2"; did you mean "kws"?'),
        ('board = "ESP23"\nmodels = ["kws"]', ':1: unknown board "ESP23"; did you mean "esp32"?'),
        ('board = "esp32"\nmodels = ["KWS"]', ':2: unknown model "KWS"; did you mean "kws"?'),
        (TARGET + "[memory.budget]\ndram0_1_seg = 1\nDRAM0_1_SEG = 2", ":5: dram0_1_seg has two budgets"),
        ('board = "esp32"\nmodel = ["kws"]', ':2: unknown key "model"; did you mean "models"?'),
        ('board = "esp32"\nmodels = "kws"', ':2: models must be a list in [ ], each item a text in quotes, not "kws"'),
        ('board = "esp32"\nmodels = []', ":2: there is no model to build"),
        ('board = "esp32"\nmodels = ["kws", "kws"]', ':2: "kws" is listed twice'),
        ('models = ["kws"]', ': the key "board" is missing'),
        (
            "board = esp32",
            ':1: invalid TOML: invalid value\n  board = esp32\n  fix: put text in quotes: board = "esp32"',
        ),
        (
            "board = \u201cesp32\u201d",
            ":1: invalid TOML: invalid value\n  board = \u201cesp32\u201d\n  fix: use straight",
        ),
        (TARGET + 'board = "esp32"\n', ":3: invalid TOML: this key is set twice"),
        (TARGET + 'heap = "50K"', ':3: "heap" belongs under [memory]'),
        (
            TARGET + "[memory]\ncpu_mhz = 240",
            ':4: unknown key "cpu_mhz"; choose from arena, arena_section, budget, heap, max_arena, psram_mode,'
            " stack\n  fix: a",
        ),
        (TARGET + '[memory]\n# more\nheep = "50K"', ':5: unknown key "heep"; did you mean "heap"?'),
        (TARGET + 'memory.heap = "lots"', ':3: heap = "lots" is not a size'),
        (TARGET + 'memory.max_arena = "lots"', ':3: max_arena = "lots" is not a size'),
        (TARGET.replace("esp32", "k210") + "memory.max_arena = 9", ':3: backend "nncase" has one memory plan'),
        (TARGET + "[memory]\nheap = -1", ':4: heap = "-1" is not a size'),
        (TARGET + '[memory]\nheap = "4096M"', ":4: heap is 4,294,967,296 bytes, and dram0_1_seg has 110,032"),
        (TARGET + "[memory]\nstack = 8", ":4: a stack of 8 bytes is too small"),
        (TARGET + '[memory]\narena = "iram0_0_seg"', ":4: iram0_0_seg cannot hold an arena"),
        (TARGET + '[memory.budget]\ndram1_seg = "9%"', ':4: unknown region "dram1_seg"; did you mean "dram0_1_seg"?'),
        (TARGET + '[memory.budget]\ndram0_1_seg = "120%"', ":4: dram0_1_seg cannot be more than 100%"),
        (TARGET + "cpu_mhz = 80", ":3: esp32 cannot run at 80 MHz\n  fix: choose from 40, 160, 240"),
        (TARGET + 'baud = "fast"', ':3: baud must be a whole number from 1200 to 2000000, not "fast"'),
        (TARGET + "flash_size = 4", ":3: esp32 has no flash of 4 bytes"),
        (TARGET + 'precision = "int 8"', ':3: unknown precision "int 8"; did you mean "int8"?'),
        (TARGET + 'backend = "litert"', ':3: unknown esp32 backend "litert"; choose from tvm'),
        (TARGET + 'app = "..\\firmware\\new"', ':3: "..\\firmware\\new" is not a path'),
    ],
)
def test_a_faulty_target_is_named_by_file_and_line(project, text, message):
    project.write("targets/t.toml", text)
    assert complaint().startswith("targets/t.toml" + message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "kws.doc"', ":1: cannot read a model from kws.doc"),
        (SOURCE + '[input]\nlayout = "nchww"', ':3: unknown layout "nchww"; did you mean "NCHW"?'),
        (
            SOURCE + "[input.a]\n[input.b]\nshape = [1, 0]",
            ":4: shape must be a list in [ ], each item a whole number above",
        ),
        (SOURCE + "[input]\nstd = [1, 0, 1]", ":3: std must be finite and not 0"),
        (SOURCE + "[input]\nrange = [255]", ":3: range must be a list of 2 items, each a number, not [255]"),
        (SOURCE + "[verify]\nmin_accuracy = 95", ":3: min_accuracy must be a number from 0 to 1, not 95"),
        (SOURCE.encode() + "# caf\xe9".encode("latin-1"), ":2: this is not UTF-8 text"),
    ],
)
def test_a_faulty_model_is_named_by_file_and_line(project, text, message):
    project.write("models/kws.toml", text)
    assert complaint().startswith("models/kws.toml" + message)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a-b", "a_b"], "would both be A_B_ in C"), (["net", "Net"], "would both be NET_"), (["edge"], "the runtime")],
)
def test_names_that_collide_in_c_are_refused(project, names, message):
    for name in names:
        project.write(f"models/{name}.tflite", "")
    project.add_target("t", names)
    assert message in complaint()


def test_no_target_is_called_models(project):
    project.write("targets/models.toml", TARGET)
    assert complaint().startswith('targets/models.toml: a target cannot be called "models"')


def test_doit_shows_the_error_alone(project):
    project.add_target("t", ["kws2"])
    assert project.fails() == 'build:t: targets/t.toml:2: unknown model "kws2"; did you mean "kws"?\n'


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("default = False", "fix: write it in lower case: default = false"),
        ("cpu_mhz\u3000= 240", 'fix: type " " in place of U+3000 (ideographic space)'),
        ("cpu_mhz\xa0= 240", 'fix: type " " in place of U+00A0 (no-break space)'),
        ('include = ["\u5e93"\uff0c"b"]', 'fix: type "," in place of U+FF0C (fullwidth comma)'),
        ("cpu_mhz: 240", "fix: write cpu_mhz = 240"),
        ("// the clock", "fix: start a comment with #"),
        ("cpu_mhz = 240; fast", "fix: start a comment with #"),
        ("include = [lib, more]", 'fix: put text in quotes: include = ["lib", "more"]'),
        ("[memory]\nbudget = { dram0_0_seg = 95% }", 'fix: put text in quotes: budget = { dram0_0_seg = "95%" }'),
        (
            "[memory.budget]\n\ndram0_0_seg = 0.9",
            ":5: dram0_0_seg must be a whole number or a text in quotes, not 0.9",
        ),
    ],
)
def test_a_slip_of_the_keyboard_gets_advice_that_mends_it(project, line, advice):
    project.write("targets/t.toml", TARGET + line)
    assert complaint().endswith(advice)


def test_a_preset_must_be_one_of_the_boards(project):
    project.write("targets/t.toml", TARGET + 'preset = "dan"')
    assert complaint().startswith("targets/t.toml:3: esp32 has no presets")
    project.write("targets/t.toml", TARGET.replace("esp32", "k210") + 'preset = "maixdunio"')
    assert complaint() == 'targets/t.toml:3: unknown preset "maixdunio"; did you mean "maixduino"?'


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('board = "ESP32"', 'board = "esp32"'),
        ('board = "ESP32-C3"\nsdk = "ESP_IDF"\nbackend = "TVM"', 'board = "esp32c3"\nsdk = "esp-idf"'),
        ('board = "K210"\npreset = "GOE"', 'board = "k210"\npreset = "goE"'),
        ('board = "Phytium_Pi"\nbackend = "ONNXRuntime"', 'board = "phytium-pi"\nbackend = "onnxruntime"'),
        ('board = "esp32"\nprecision = "INT8"\nprefer = "RAM"', 'board = "esp32"\nprecision = "int8"\nprefer = "ram"'),
        (
            'board = "esp32"\nmemory = { arena = "DRAM0_1_SEG", budget = { IRAM0_0_SEG = "50%" } }',
            'board = "esp32"\nmemory = { arena = "dram0_1_seg", budget = { iram0_0_seg = "64K" } }',
        ),
    ],
)
def test_a_name_may_be_spelt_as_its_vendor_spells_it(project, typed, meant):
    loaded = []
    for text in (typed, meant):
        project.write("targets/t.toml", f'models = ["kws"]\n{text}')
        loaded.append(load_project())
    assert loaded[0] == loaded[1]


def test_a_models_choices_may_be_in_any_case(project):
    project.write("models/kws.toml", SOURCE + '[input]\nlayout = "nchw"\ncolor = "bgr"\nresize = "Crop"')
    spec = load_project().models[0].inputs[""]
    assert (spec.layout, spec.color, spec.resize) == ("NCHW", "BGR", "crop")


def test_a_name_that_two_boards_could_have_is_not_guessed(project):
    for name in ("my-board", "my_board"):
        project.write(f"firmware/boards/{name}/board.toml", (SHIPPED / "boards/esp32/board.toml").read_text())
    project.write("targets/t.toml", TARGET.replace("esp32", "my_board"))
    assert load_project().targets[0].board_name == "my_board"
    project.write("targets/t.toml", TARGET.replace("esp32", "MyBoard"))
    assert 'unknown board "MyBoard"' in complaint()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("std = .5", "write 0.5 for .5"),
        ("mean = [.485, 0.456, -.406]  # ImageNet", "write 0.485 for .485 and write -0.406 for -.406"),
        ("mean = [\n  .485,\n]", "write 0.485 for .485"),
        ("range = [0., 255.]", "write 0.0 for 0. and write 255.0 for 255."),
        ("std = 0.5f", "write 0.5 for 0.5f"),
        ("shape = [01, 3]", "write 1 for 01"),
        ("mean = (0.485, 0.456)", "write a list in square brackets"),
        ("std = 1/255", "TOML has no arithmetic: write the result, or put a path in quotes"),
        ("layout = 01.x", 'put text in quotes: layout = "01.x"'),
    ],
)
def test_a_number_as_python_or_c_writes_it_is_not_advised_to_be_text(project, line, advice):
    project.write("models/kws.toml", f"{SOURCE}[input]\n{line}")
    assert complaint().endswith(f"fix: {advice}")


@pytest.mark.parametrize(("board", "choices"), [("esp32", "160, 240"), ("esp32c3", "80, 160")])
def test_esp_idf_has_no_clock_of_40_mhz(project, board, choices):
    """The choices are the board's that ESP-IDF's Kconfig.cpu offers outside an FPGA."""
    target = TARGET.replace("esp32", board) + 'sdk = "esp-idf"\n'
    project.write("targets/t.toml", target + "cpu_mhz = 40")
    refusal = f'targets/t.toml:4: {board} cannot run at 40 MHz with sdk = "esp-idf"\n  fix: choose from {choices}'
    assert complaint() == refusal
    project.write("targets/t.toml", target)
    assert load_project().targets[0].cpu_mhz_is_default
    project.write("targets/t.toml", target + "cpu_mhz = 160")
    assert load_project().targets[0].cpu_mhz == 160

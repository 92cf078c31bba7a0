"""The action of `export:T`. It writes one library folder for CMake, ESP-IDF, Zephyr, Arduino and PlatformIO."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from build_rules.base.outline import OutlinedCode, read_code
from build_rules.base.result import Result
from build_rules.base.signature import SelfTest, read_self_test
from build_rules.base.templates import environment
from build_rules.deliver.export.flags import Flags
from build_rules.model.c_interface.model_files import comment, float_literal

_TEMPLATES = Path(__file__).with_name("templates")
_BYTES_TO_A_LINE = 24


@dataclass(frozen=True)
class _Model:
    prefix: str
    code: OutlinedCode
    test: SelfTest
    inputs: list[bytes]  # Of the self-test's sample.
    outputs: list[bytes]
    calls: list[str]  # Those that its tables add to the header.


def export(
    *,
    codegen: Path,
    selftests: dict[str, Path],
    folder: Path,
    name: str,
    chip: str,
    model_flags: str,
    arena_section: str | None,
    shown_as: str,
    octal_psram: bool = False,
) -> Result:
    """`selftests` maps each model's C prefix to its self-test sample. `name` is the library's name."""
    jinja = environment(_TEMPLATES, comment=comment, float_literal=float_literal, initialiser=_initialiser)
    models = [_read_model(prefix, codegen, sample) for prefix, sample in selftests.items()]
    flags = Flags.parse(model_flags)
    values = {"name": name, "models": models, "flags": flags, "arena_section": arena_section}
    values["octal_psram"] = octal_psram
    values["chip"] = re.sub(r"\W", "_", chip, flags=re.ASCII).upper()

    def write(template: str, path: str, **more: object) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(jinja.get_template(template).render(values | more).encode("ascii"))

    for template in jinja.list_templates():
        if template.startswith("library/"):
            write(template, template.removeprefix("library/").removesuffix(".j2"))
    (folder / "include").mkdir()
    for model in models:
        prefix = model.prefix
        shutil.copyfile(codegen / f"{prefix}.h", folder / "include" / f"{prefix}.h")
        write("model/forward.h.j2", f"src/{prefix}.h", model=model)
        write("model/code.c.j2", f"src/{prefix}.c", model=model, code=(codegen / f"{prefix}.c").read_text("ascii"))
        # A C prefix has no hyphen, so this file name cannot clash with another model's.
        weights = (codegen / f"{prefix}_weights.bin").read_bytes()
        write("model/weights.c.j2", f"src/{prefix}-weights.c", model=model, weights=weights)
    warnings = [f"the export leaves out these of the board's model_flags: {' '.join(flags.left_out)}"]
    warnings *= bool(flags.left_out)
    warnings += [
        f"{model.code.name} needs two regions of RAM on this board. The export puts both arenas in one section, unless"
        f" you define {model.prefix.upper()}_ARENA2_PLACE; for a single arena, set `arena` under [memory]"
        for model in models
        if model.code.second_arena_bytes
    ]
    return Result(f"the library {name} is in {shown_as}; see its README.md", tuple(warnings))


def _read_model(prefix: str, codegen: Path, sample: Path) -> _Model:
    code = read_code(codegen / f"{prefix}.json")
    header = (codegen / f"{prefix}.h").read_text("ascii")
    return _Model(
        prefix,
        code,
        read_self_test(sample),
        [(sample / f"input_{index}.bin").read_bytes() for index in range(len(code.inputs))],
        [(sample / f"output_{index}.bin").read_bytes() for index in range(len(code.outputs))],
        re.findall(rf"^\w+ ({prefix}_(?:feed|set_frame|boxes|triggered))\(", header, re.MULTILINE),
    )


def _initialiser(data: bytes) -> str:
    data = data or b"\0"  # C has no empty array.
    rows = (data[at : at + _BYTES_TO_A_LINE] for at in range(0, len(data), _BYTES_TO_A_LINE))
    return "{\n" + "".join(f"    {','.join(map(str, row))},\n" for row in rows) + "}"

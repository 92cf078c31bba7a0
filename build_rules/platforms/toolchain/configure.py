"""Turns a target's settings and models into the generated parts of its firmware."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2

from build_rules.base.errors import EdgeError
from build_rules.base.outline import OutlinedCode, read_code
from build_rules.base.signature import SelfTest, read_self_test
from build_rules.base.templates import environment
from build_rules.base.text import read_text
from build_rules.platforms.toolchain.literal import whole_string
from build_rules.project.board import Uart

# Each end of a serial line may be off by this fraction before the last bit of a byte is misread.
_BAUD_TOLERANCE = 0.02
# A UART takes several samples of each bit.
_LEAST_CLOCKS_PER_BIT = 16
# A name and two labels of this length fit in the buffer for the self-test's result: see edge_model.h.
_LONGEST_TEXT = 40
_LARGEST_FLOAT = 3.4028234e38


@dataclass(frozen=True)
class _Model:
    prefix: str
    code: OutlinedCode
    test: SelfTest


def check_baud(uart: Uart, cpu_mhz: int, baud: int, file: str) -> None:
    """Refuse a baud rate that the UART's clock cannot be divided down to."""
    clock = uart.clock_mhz[str(cpu_mhz)] * 1_000_000
    divider = max(round(clock * uart.steps / baud) / uart.steps, _LEAST_CLOCKS_PER_BIT)
    divider = min(divider, uart.largest_divider or divider)
    if abs(clock / divider - baud) > _BAUD_TOLERANCE * baud:
        raise EdgeError(
            f"the UART cannot make {baud:,} baud with the CPU at {cpu_mhz} MHz; the nearest is {clock / divider:,.0f}",
            where=file,
            fix="choose a lower `baud`, or a higher `cpu_mhz`"
            if divider != uart.largest_divider
            else "choose a higher `baud`",
        )


def render(template: Path, made: Path, *folders: Path, **values: object) -> None:
    """Write `made` from a template, which may extend those in `folders`."""
    jinja = environment(*folders, c_string=c_string, c_float=_c_float)
    try:
        text = jinja.from_string(read_text(template)).render(values)
    except FileNotFoundError:
        raise EdgeError("this file is missing", where=template.as_posix()) from None
    except (jinja2.TemplateError, TypeError) as error:
        line = f":{error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
        raise EdgeError(f"the template is faulty: {error}", where=template.as_posix() + line) from None
    made.parent.mkdir(parents=True, exist_ok=True)
    made.write_text(text, encoding="utf-8", newline="\n")


def write_model_table(app: Path, descriptions: Mapping[str, Path], selftests: Mapping[str, Path], folder: Path) -> None:
    """Write the built-in app's table of models, and its samples, into `folder`. The mappings are by C prefix."""
    models = [
        _Model(prefix, read_code(file), read_self_test(selftests[prefix])) for prefix, file in descriptions.items()
    ]
    _require_one_byte("the target", len(models), "models")
    for model in models:
        _require_one_byte(f"the model {model.prefix}", len(model.code.inputs), "inputs")
        _require_one_byte(f"the model {model.prefix}", len(model.code.outputs), "outputs")
    render(app / "edge_models.c.j2", folder / "edge_models.c", models=models)
    samples = []
    for number, model in enumerate(models):
        for side, tensors in (("input", model.code.inputs), ("output", model.code.outputs)):
            for index, tensor in enumerate(tensors):
                sample = selftests[model.prefix] / f"{side}_{index}.bin"
                if (size := sample.stat().st_size) != tensor.bytes:
                    what = f"the self-test has {size:,} bytes for {side} {index}, but the code has {tensor.bytes:,}"
                    raise EdgeError(what, where=model.code.name)
                samples.append(f"edge_sample_{number}_{side}_{index}")
                shutil.copyfile(sample, folder / f"{samples[-1]}.bin")
    render(app / "edge_samples.S.j2", folder / "edge_samples.S", samples=samples)


def _require_one_byte(owner: str, count: int, things: str) -> None:
    """The serial protocol numbers a model, and a tensor, in one byte: see firmware/apps/builtin/edge_main.c."""
    if count > 256:
        fix = "use fewer, or set `app` in the target's file; `verify` and `infer` always need the built-in app"
        raise EdgeError(
            f"{owner} has {count} {things}, and the built-in app serves at most 256", fix=fix, skippable=True
        )


def c_string(text: str) -> str:
    """Return a user's text as a one-line C literal, cut to length."""
    data = "".join(letter if letter.isprintable() else " " for letter in text).encode()
    if len(data) > _LONGEST_TEXT:
        data = data[: _LONGEST_TEXT - 3].decode(errors="ignore").encode() + b"..."
    return whole_string(data.decode())


def _c_float(value: float) -> str:
    return f"{min(float(value), _LARGEST_FLOAT)!r}f"

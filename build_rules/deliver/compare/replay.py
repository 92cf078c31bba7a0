"""Runs the built-in app of a release of doit-edge 0.1.0 in the emulator, for the time and answers that it lacks.

The symbols are those of that version's edge_models.c.j2 and edge_samples.S.j2.
"""

import dataclasses
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile
from msgspec import Struct
from msgspec.structs import replace

from build_rules.base.answers import Answer
from build_rules.deliver.compare.samples import renumbering
from build_rules.deliver.release.figures import Figures, ModelFigures, Number, Sample
from build_rules.deliver.release.manifest import Settings
from build_rules.model.accuracy.expected import Expected
from build_rules.platforms.devices.connection import open_device
from build_rules.platforms.devices.device import Device
from build_rules.platforms.toolchain.elf_file import symbols_of
from build_rules.project.board import Hardware, Speed
from build_rules.project.model import Model
from build_rules.project.target import Target
from build_rules.verify.duration import estimate_of

_DTYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32")  # In the order of edge_type.
_NAME, _LAYER_COUNT = 0, 7  # Positions in an edge_model, in pointers.


class _Entry(Struct, frozen=True):
    """One of `edge_models`."""

    name: str
    sample: list[bytes]  # The inputs of its self-test.
    dtype: str  # Of its first output.
    labels: tuple[str, ...]
    layers: int


def replay(folder: Path, settings: Settings, target: Target, read: Figures, now: Figures) -> Figures:
    """Add to the figures that were `read` from the release's files."""
    models = dict(read.models)
    with open_device(_hardware(target, settings), list(folder.iterdir()), None, print, estimate=True) as device:
        if estimator := device.estimator:
            device.estimator = dataclasses.replace(estimator, speed=replace(estimator.speed, cpu_mhz=device.cpu_mhz))
        for index, entry in enumerate(_entries(folder / "firmware.elf", len(models))):
            models[entry.name] = _run(device, index, entry, models[entry.name], target, now)
    return replace(read, models=models)


def _hardware(target: Target, settings: Settings) -> Hardware:
    """That version had no settings for the flash, so it has the board's first mode and clock."""
    board, chip = target.board, target.board.chip
    if target.sets_up_flash:
        chip = replace(chip, flash_mode=board.flash_modes[0], flash_mhz=board.flash_mhz[0])
    baud, flash_size = settings.baud or target.baud, settings.flash_size or target.flash_size
    speed = Speed(target.cpu_mhz, chip.flash_mode, chip.flash_mhz)
    return Hardware(replace(board, chip=chip), baud, flash_size, target.file, "", speed=speed)


def _run(device: Device, index: int, entry: _Entry, read: ModelFigures, target: Target, now: Figures) -> ModelFigures:
    inputs, samples = entry.sample, list[Sample]()
    for model in sorted(target.models, key=lambda each: each.name != entry.name):
        if rows := _inputs_for(entry, model, today := now.models[model.name]):
            inputs, samples = rows[0], list(_answers(device, index, entry, rows, today, model))
            break
    inference = device.run(index, inputs, metered=True)
    if (meter := device.meter) and device.profile(index, inputs, entry.layers):  # As `verify` measures it.
        inference = dataclasses.replace(inference, work=meter.all_layers.of(inference.instructions or 0))
    estimate = estimate_of(device, inference)
    figures: dict[str, Number] = {"instructions": inference.instructions or 0}
    # Today's time includes the work before and after the model, which that version left to the app.
    if estimate and not any(x.audio or x.sensor or x.camera or x.detect for x in target.models):
        figures["estimated_microseconds"] = estimate.microseconds
    if verdicts := [each.answer.right for each in samples if each.answer.right is not None]:
        figures["accuracy"] = sum(verdicts) / len(verdicts)
    found = replace(read, figures=read.figures | figures, labels=entry.labels, samples=tuple(samples))
    return replace(found, time_leaves_out=(estimate and estimate.leaves_out) or "")


def _inputs_for(entry: _Entry, model: Model, today: ModelFigures) -> list[list[bytes]]:
    """Return a classifier's test samples, if the release takes them as they are.

    The firmware does not state the scale of its input. It is today's if one of today's samples has the very bytes of
    the release's self-test.
    """
    if not today.samples or today.samples[0].answer.kind != "class":
        return []
    expected = Expected.load(model.expected)
    rows = [[each.tobytes() for each in row] for row in zip(*expected.inputs, strict=True)]
    is_telling = all(len(set(each)) > 2 for each in entry.sample)
    return rows if expected.about.classifier and is_telling and entry.sample in rows else []


def _answers(
    device: Device, index: int, entry: _Entry, rows: Sequence[list[bytes]], today: ModelFigures, model: Model
) -> Iterator[Sample]:
    numbers, truths = renumbering(entry.labels, today.labels), Expected.load(model.source_answers).about.true_classes
    for inputs, sample, truth in zip(rows, today.samples, truths, strict=True):
        found = int(np.frombuffer(device.run(index, inputs).outputs[0], entry.dtype).argmax())
        right = None if truth is None else numbers.get(found, found) == truth
        yield Sample(sample.digest, Answer(sample.answer.sample, "class", (found,), right))


def _entries(elf: Path, count: int) -> Iterator[_Entry]:
    file = ELFFile(io.BytesIO(elf.read_bytes()))
    symbols = {each.name: each for each in symbols_of(file)}
    parts = [(each["sh_addr"], each.data()) for each in file.iter_sections("SHT_PROGBITS") if each["sh_addr"]]

    def from_address(address: int) -> bytes:
        return next(data[address - start :] for start, data in parts if 0 <= address - start < len(data))

    def contents(symbol: str) -> bytes:
        return from_address(symbols[symbol]["st_value"])[: symbols[symbol]["st_size"]]

    def pointers(symbol: str) -> list[int]:
        return list(map(int, np.frombuffer(contents(symbol), f"<u{file.elfclass // 8}")))

    def string(address: int) -> str:
        return from_address(address).partition(b"\0")[0].decode(errors="replace")

    for index, fields in enumerate(np.reshape(pointers("edge_models"), (count, -1)).tolist()):
        inputs = sum(each.startswith(f"edge_sample_{index}_input_") for each in symbols)
        yield _Entry(
            name=string(fields[_NAME]),
            layers=fields[_LAYER_COUNT],
            sample=[contents(f"edge_sample_{index}_input_{at}") for at in range(inputs)],
            dtype=_DTYPES[contents(f"edge_expected_{index}")[0]],
            labels=tuple(map(string, pointers(f"edge_labels_{index}")[:-1])),
        )

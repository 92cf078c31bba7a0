"""Streams whole recordings through the firmware, and checks its features, its outputs and its events."""

from collections.abc import Iterator
from pathlib import Path

from build_rules.base.errors import EdgeError
from build_rules.base.progress import track
from build_rules.base.text import counted
from build_rules.model.samples.dataset import Reader, sample_files
from build_rules.model.samples.events import rule_of
from build_rules.model.samples.values import Array, spread
from build_rules.platforms.devices.device import REPORT_THE_FAULT, Inference
from build_rules.verify import duration
from build_rules.verify.findings import Findings, ModelUnderTest
from build_rules.verify.playing import Player, Run
from build_rules.verify.run_checker import RunChecker
from build_rules.verify.tally import Tally

# Without state or a trigger, only the front end is left to check. The start of a few files is enough for that.
_FILES_FOR_FEATURES, _RUNS_FOR_FEATURES = 8, 4
_RUNS_OF_NOISE = 8
_FAULTS_SHOWN = 3


def judge(tested: ModelUnderTest, model_cost: Inference) -> Findings:
    code, declared, reader, about = tested.code, tested.declared, tested.reader, tested.expected.about
    if not (reader.stream or reader.keeps_state or declared.trigger):
        return Findings()
    table = declared.trigger
    rule = rule_of(table, code.outputs, tested.labels, about.gives_label, declared.file) if table else None
    player, tally = Player(tested.device, tested.index, code, bool(rule)), Tally(tested, reader.stream, rule)
    checker = RunChecker(tested, reader, rule)
    count = runs_count = 0
    for file, samples, runs in _play(tested, reader, player):
        name = file.relative_to(tested.data.parent).as_posix() if file and tested.data else "random samples"
        played = checker.follow(name, samples, runs)
        tally.add(file, name, samples, played)
        count, runs_count = count + 1, runs_count + played.runs

    wrong, worst = checker.wrong, checker.worst_feature
    found = tally.findings()
    lines = [f"streamed {counted(count, 'recording')} in {runs_count:,} runs"]
    row, warnings, faults, cost = dict(found.row), list(found.warnings), list(found.faults), None
    if wrong:
        what = f"{code.name} goes wrong when it is fed a recording"
        faults.insert(0, EdgeError(what, details=wrong[:_FAULTS_SHOWN], fix=REPORT_THE_FAULT))
    if stream := reader.stream:
        unit = "quantisation steps" if code.inputs[0].scale else "units"
        lines[0] += f"; the features are {f'within {worst:.3g} {unit} of' if worst else 'bit for bit'} the host's"
        *_, steady = player.recording(stream, stream.noise(stream.first + stream.step), metered=True)
        load = duration.load_of(tested.device, steady.cost, stream, declared.file)
        row |= {"features_max_abs_error": worst, **load.row}
        lines += load.lines
        warnings += load.warnings
        cost = duration.combined(steady.cost, model_cost, sign=-1)
    return Findings(row, [*lines, *found.lines], warnings, faults, cost)


def _play(
    tested: ModelUnderTest, reader: Reader, player: Player
) -> Iterator[tuple[Path | None, Array | None, Iterator[Run]]]:
    """Yield each file, its samples if it is a recording, and the firmware's runs."""
    stream, is_whole = reader.stream, reader.keeps_state or player.has_trigger
    files = sample_files(tested.data, stream) if tested.data else []
    has_fed = False
    played = files if is_whole or not files else [files[at] for at in spread(len(files), _FILES_FOR_FEATURES)]
    for file in track(played, f"{tested.code.name}: recordings"):
        if stream and (samples := reader.recording(file)) is not None:
            samples = samples if is_whole else samples[: stream.first + (_RUNS_FOR_FEATURES - 1) * stream.step]
            samples = stream.padded(samples)
            has_fed = True
            yield file, samples, player.recording(stream, samples)
        elif is_whole and not stream:
            yield file, None, player.inputs(each.inputs for each in reader.read(file, ""))
    if stream and not has_fed:
        samples = stream.noise(stream.first + (_RUNS_OF_NOISE - 1) * stream.step)
        yield None, samples, player.recording(stream, samples)
    elif not files:
        yield None, None, player.inputs(each.inputs for each in reader.random(_RUNS_OF_NOISE))

"""Checks the firmware's boxes against the host's decoding of the same outputs, and against the source's boxes."""

import io
from collections.abc import Sequence

import numpy as np

from build_rules.base.answers import Answer, Answers
from build_rules.base.detection import Box, BoxCounts, Scene
from build_rules.base.errors import EdgeError
from build_rules.model.accuracy.boxes import count_boxes, decode_all, missed_box_gates
from build_rules.model.samples.boxes import as_rows, check_values, in_picture
from build_rules.model.samples.detector import class_labels, first_picture, open_detector
from build_rules.model.samples.labels import label_of
from build_rules.model.samples.values import Array
from build_rules.platforms.devices.device import REPORT_THE_FAULT, Inference
from build_rules.verify import served
from build_rules.verify.findings import Findings, ModelUnderTest

# The samples are decoded for pictures of these sizes in turn, so that a crop or a letterbox is undone on each axis.
_SIZES = ((640, 480), (301, 500), (1920, 1080))
_CLOSE = 0.01  # In pixels. The firmware's expf may round differently.
_FARTHEST = 1 << 24
_FEW_KEPT = 0.8
_FAULTS_SHOWN = 3
_SCENES, _SCENE_SIDE = 6, 320


class BoxCheck:
    def __init__(self, tested: ModelUnderTest) -> None:
        code, declared = tested.code, tested.declared
        assert declared.detect
        self._tested = tested
        self._feeds = tested.reader.feeds
        self._detector = open_detector(declared.detect, self._feeds, code.outputs, declared.file)
        self._labels = class_labels(tested.labels, self._detector)
        self._calls: list[Inference] = []
        self._answers: list[Answer] = []
        source = tested.source
        notes = (check_values(self._detector, each, source.about.tensors) for each in zip(*source.outputs, strict=True))
        self._warnings = [f"{code.name}: {note}" for note in dict.fromkeys(notes) if note]

    def after_run(self) -> None:
        """Have the firmware decode its outputs. Call it for each test sample in turn."""
        at, tested = len(self._calls), self._tested
        with served.needing_new_app("decode boxes"):
            self._calls.append(tested.device.boxes(tested.index, *_SIZES[at % len(_SIZES)], metered=True))
        picture = self._detector.picture
        rows = as_rows(tested.device.boxes(tested.index, picture.width, picture.height).outputs[0])
        whole = np.nan_to_num(rows).clip(-_FARTHEST, _FARTHEST).round().astype(int).tolist()
        classes, corners = tuple(row[5] for row in whole), tuple(tuple(row[:4]) for row in whole)
        self._answers.append(Answer(tested.expected.about.names[at], "boxes", classes, corners=corners))

    def answers(self) -> Answers:
        return Answers(self._labels, tuple(self._answers))

    def findings(self, outputs: Sequence[Array]) -> Findings:
        tested, name, file = self._tested, self._tested.code.name, self._tested.declared.file
        ours = decode_all(self._detector, outputs, tested.code.outputs)
        sources = decode_all(self._detector, tested.source.outputs, tested.source.about.tensors)
        counts, faults, warnings = count_boxes(ours, sources), [], list(self._warnings)
        if wrong := self._misdecoded(ours):
            what = f"{name} decodes other boxes than the host does from the same outputs"
            faults.append(EdgeError(what, details=wrong[:_FAULTS_SHOWN], fix=REPORT_THE_FAULT))

        if counts.share_kept is None:
            fix = f"give pictures of what it detects under [data] in {file}, and check [input] and min_score there"
            warnings.append(f"no test sample makes {name} respond: the source finds no box; {fix}")
        elif tested.deployed.suffix not in (".onnx", ".tflite"):  # An accelerator's compiler has quantised it.
            fix = "calibrate on more pictures like the real ones, and with no outliers"
        else:
            fix = 'set int16 = "auto" under [quantise], calibrate on more pictures, or use precision = "float32"'
        if missed := list(missed_box_gates(counts, tested.gates, "firmware")):
            references = decode_all(self._detector, tested.expected.outputs, tested.expected.about.tensors)
            faults.append(box_gates_fault(tested, missed, count_boxes(references, sources), fix))
        elif tested.gates.min_boxes_kept is None and counts.kept < _FEW_KEPT * counts.source:
            warnings.append(f"{name} loses many of the source's boxes: set min_boxes_kept under [verify], and {fix}")

        cost = max(self._calls, key=lambda call: call.instructions or call.microseconds or 0)
        row = {
            "boxes_kept": counts.share_kept,
            "boxes": counts,
            "decoding_instructions": cost.instructions,
            "scenes": self._scenes(ours, sources),
        }
        lines = [_describe(counts), *[f"decoding takes at most {served.cost(cost)}"] * served.is_timed(cost)]
        return Findings(row, lines, warnings, faults, cost)

    def _misdecoded(self, hosts: Sequence[Array]) -> list[str]:
        lines = []
        for at, name in enumerate(self._tested.expected.about.names):
            ours = as_rows(self._calls[at].outputs[0])
            theirs = in_picture(self._detector, hosts[at], _SIZES[at % len(_SIZES)])
            if len(ours) != len(theirs):
                lines.append(f"{name}: {len(ours)} boxes, not {len(theirs)}")
            elif (differs := ~np.isclose(ours, theirs, atol=[*[_CLOSE] * 4, 1e-6, 0]).all(axis=1)).any():
                lines.append(f"{name}: {ours[differs][0].tolist()}, not {theirs[differs][0].tolist()}")
        return lines

    def _scenes(self, ours: Sequence[Array], sources: Sequence[Array]) -> list[Scene]:
        """Take the samples whose boxes differ most, and then those with the most boxes."""
        counts = [count_boxes([found], [wanted]) for found, wanted in zip(ours, sources, strict=True)]
        order = sorted(enumerate(counts), key=lambda x: (x[1].kept - x[1].source - x[1].added, -x[1].source))
        feed, picture = first_picture(self._feeds, "[detect]", self._detector.file)
        size, expected = (picture.width, picture.height), self._tested.expected
        scenes = []
        for at in (at for at, each in order[:_SCENES] if each.source or each.added):
            image = feed.as_image(expected.inputs[self._feeds.index(feed)][at], picture)
            image.thumbnail((_SCENE_SIDE, _SCENE_SIDE))
            image.save(file := io.BytesIO(), "JPEG")
            boxes = (self._boxes(each[at], size) for each in (sources, ours))
            scenes.append(Scene(expected.about.names[at], file.getvalue(), *size, *boxes))
        return scenes

    def _boxes(self, rows: Array, size: tuple[int, int]) -> tuple[Box, ...]:
        corners = np.nan_to_num(rows[:, :4]).clip(0, size * 2).astype(float).round(1).tolist()
        return tuple(
            Box(tuple(place), round(float(row[4]), 2), label_of(int(row[5]), self._labels))
            for place, row in zip(corners, rows, strict=True)
        )


def box_gates_fault(tested: ModelUnderTest, missed: list[str], by_reference: BoxCounts, fix: str) -> EdgeError:
    """`int16 = "auto"` meets the gates on the reference, whose rounding can keep a box that the firmware loses."""
    reference = tested.expected.about.reference
    is_quantised_here = tested.deployed != tested.exported and tested.deployed.suffix == ".onnx"
    if is_quantised_here and not any(missed_box_gates(by_reference, tested.gates, reference)):
        missed = [*missed, f"{reference} rounds differently, and passes: it {_describe(by_reference)}"]
        fix = 'set int16 = "all" under [quantise], or relax the gate'
    return tested.gates_fault(missed, fix)


def _describe(counts: BoxCounts) -> str:
    if counts.share_kept is None:
        return f"the source finds no box, and the firmware adds {counts.added}"
    return (
        f"keeps {counts.kept} of the source's {counts.source} boxes ({counts.share_kept:.1%}), and adds {counts.added}"
    )

"""Compares a quantised detector's boxes with its source's, and checks the gates on them."""

from collections.abc import Iterable, Iterator, Sequence

from build_rules.base.detection import BoxCounts
from build_rules.base.signature import Tensor
from build_rules.model.samples.boxes import decode, overlaps
from build_rules.model.samples.detector import Detector
from build_rules.model.samples.values import Array
from build_rules.project.schema import Gates

_SAME_BOX = 0.5  # The least intersection over union, as in PASCAL VOC.


def decode_all(detector: Detector, outputs: Sequence[Array], tensors: Sequence[Tensor]) -> list[Array]:
    """Each output has the samples along its first axis."""
    return [decode(detector, sample, tensors) for sample in zip(*outputs, strict=True)]


def count_boxes(ours: Iterable[Array], sources: Iterable[Array]) -> BoxCounts:
    """Both arguments have one array of boxes for each sample."""
    total = kept = added = 0
    for found, wanted in zip(ours, sources, strict=True):
        total += len(wanted)
        kept += _matched(wanted, found)
        added += len(found) - _matched(found, wanted)
    return BoxCounts(total, kept, added)


def missed_box_gates(counts: BoxCounts, gates: Gates, subject: str) -> Iterator[str]:
    if gates.max_boxes_added is not None and counts.added > gates.max_boxes_added:
        yield f"max_boxes_added is {gates.max_boxes_added}, and the {subject} adds {counts.added}"
    if (least := gates.min_boxes_kept) is None:
        return
    if counts.share_kept is None:
        yield "min_boxes_kept cannot be checked: the source finds no box in the test samples"
    elif counts.share_kept < least:
        yield f"min_boxes_kept is {least:g}, and the {subject} reaches {counts.share_kept:.6g}"


def _matched(boxes: Array, others: Array) -> int:
    def has_match(box: Array) -> bool:
        rivals = others[others[:, 5] == box[5]]
        # A box with no area overlaps nothing, not even itself.
        return bool(((overlaps(box, rivals) >= _SAME_BOX) | (rivals[:, :4] == box[:4]).all(axis=1)).any())

    return sum(map(has_match, boxes))

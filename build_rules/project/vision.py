"""Checks the keys of `[camera]` and `[detect]` against each other, and against the model's other tables."""

from build_rules.project.document import Document
from build_rules.project.schema import ModelFile


def check_vision(document: Document, file: ModelFile) -> None:
    own, other = "detect" if file.detect else "camera", "audio" if file.audio else "sensor"
    if (file.camera or file.detect) and (file.audio or file.sensor):
        raise document.error((own,), f"a model cannot have both [{own}] and [{other}]", "remove one")
    if file.camera and file.camera.format.startswith("YUV422") and file.camera.width % 2:
        raise document.error(("camera", "width"), "a YUV422 frame has an even width")
    if not (table := file.detect):
        for gate in ("min_boxes_kept", "max_boxes_added"):
            if getattr(file.verify, gate) is not None:
                raise document.error(("verify", gate), f"{gate} needs [detect]", "add that table")
        return
    if file.trigger:
        raise document.error(("trigger",), "a model cannot have both [trigger] and [detect]", "remove one")
    unused = {
        "coordinates": table.coordinates and table.decoder not in ("yolov5", "yolov8"),
        "transposed": table.transposed and table.decoder == "ssd",
        "max_overlap": table.max_overlap is not None and table.decoder == "fomo",
    }
    for key in filter(unused.get, unused):
        raise document.error(("detect", key), f'{key} does not apply to decoder = "{table.decoder}"', "remove it")

"""Checks and times set_frame in the firmware, on the frame that `[camera]` declares."""

import numpy as np

from build_rules.base.errors import EdgeError
from build_rules.model.samples import frames
from build_rules.model.samples.detector import first_picture
from build_rules.platforms.devices.device import REPORT_THE_FAULT, Inference
from build_rules.verify import served
from build_rules.verify.findings import Findings, ModelUnderTest


def judge(tested: ModelUnderTest, model_cost: Inference) -> Findings:
    code, declared = tested.code, tested.declared
    if not (camera := declared.camera):
        return Findings()
    feeds = tested.reader.feeds
    feed, picture = first_picture(feeds, "[camera]", declared.file)
    theirs = feed.from_decoded(frames.decode_frame(frames.noise_for(camera), camera, frames.TEST_STRIDE), picture)
    with served.needing_new_app("take a frame"):
        cost = tested.device.set_test_frame(tested.index)
    ours = served.as_arrays(cost.outputs, code.inputs)[feeds.index(feed)]

    frame = f"a {camera.width}x{camera.height} {camera.format} frame"
    row = {"frame_instructions": cost.instructions}
    if len(wrong := np.flatnonzero(ours != theirs)):
        what = f"{code.name} makes another input of {frame} than the host does, in {len(wrong):,} elements"
        details = [f"element {wrong[0]} is {ours.flat[wrong[0]]!s}, not {theirs.flat[wrong[0]]!s}"]
        return Findings(row, faults=[EdgeError(what, details=details, fix=REPORT_THE_FAULT)], cost=cost)
    time = f", and takes {served.cost(cost)}" * served.is_timed(cost)
    return Findings(row, [f"set_frame equals the host bit for bit on {frame}{time}"], cost=cost)

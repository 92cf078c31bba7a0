"""Compiles set_frame and boxes for the host, around a model that has no layers."""

import ctypes
from pathlib import Path

import numpy as np
import onnx

from build_rules.base.signature import ModelCode, Tensor
from build_rules.compiler.processing.table import processing_in_c
from build_rules.model.c_interface.model_files import write_model
from build_rules.model.samples.boxes import BOX, as_rows
from build_rules.model.samples.feed import make_feeds
from build_rules.project.model import Preprocessing
from build_rules.project.schema import InputSpec
from tests.compiler.host import STRICT, TRAPS, run_tool

FORMATS = ("RGB565_BE", "RGB565_LE", "YUV422", "YUV422_FULL", "RGB888", "BGR888", "GRAY")
PIXELS = InputSpec(range=(0, 255))


def picture(width, height, channels=3):
    return Tensor("x", "uint8", (1, height, width, channels), 1.0)


def feeds_of(tensor, spec=PIXELS):
    return make_feeds([tensor], [tensor], Preprocessing({"": spec}, "m.toml"), print)


class Hollow:
    def __init__(self, folder, tensor, spec=PIXELS, outputs=(), **tables):
        folder.mkdir(exist_ok=True)
        port = f"float[{', '.join(map(str, tensor.shape))}]"
        text = f'<ir_version: 8, opset_import: ["": 17]> m ({port} x) => ({port} y) {{ y = Relu(x) }}'
        onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")
        self.code = ModelCode("m", (tensor,), tuple(outputs) or (tensor,), 0, 0)
        self.feeds = feeds_of(tensor, spec)
        processing = processing_in_c(self.code, folder / "m.onnx", Preprocessing({"": spec}, "m.toml", **tables))
        templates = Path(__file__).with_name("hollow")
        write_model(self.code, folder, templates=templates, context={}, weights=b"", processing=processing)
        run_tool("cc", *STRICT, *TRAPS, "-O1", "-shared", "-fPIC", "m.c", "-lm", "-o", "m.so", cwd=folder)
        self.library = ctypes.CDLL(str(folder / "m.so"))
        self.library.m_input.restype = self.library.m_output.restype = ctypes.c_void_p

    def input(self):
        (tensor,) = self.code.inputs
        data = ctypes.string_at(self.library.m_input(0), tensor.bytes)
        return np.frombuffer(data, tensor.dtype).reshape(tensor.shape)

    def set_frame(self, data, width, height, name="RGB888", stride=0):
        ctypes.memset(self.library.m_input(0), 0x7B, self.code.inputs[0].bytes)
        assert self.library.m_set_frame(data, width, height, stride, FORMATS.index(name) + 1) == 0
        return self.input()

    def boxes(self, outputs, size, room=1000):
        for index, array in enumerate(outputs):
            ctypes.memmove(self.library.m_output(index), array.tobytes(), array.nbytes)
        found = np.zeros(room, BOX)
        count = self.library.m_boxes(ctypes.c_void_p(found.ctypes.data), room, *size)
        assert count >= 0
        return as_rows(found[:count].tobytes())

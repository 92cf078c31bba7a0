"""A model of the KPU's registers. It knows about a layer only from the words that the firmware writes to them.

The registers are kpu_config_t in kendryte-standalone-sdk, lib/drivers/include/kpu.h. A layer takes no emulated time.
"""

import math

import numpy as np
from numpy.typing import NDArray

from build_rules.model.convert.kmodel.kpu_layer import (
    ACTIVATION_ALIGNMENT,
    ACTIVATION_BYTES,
    LINE_BYTES,
    WORDS,
    KpuLayer,
    Layout,
)
from build_rules.platforms.devices.link import STALE_RAM
from build_rules.platforms.k210 import kpu_arithmetic
from build_rules.platforms.k210.bus import CACHED, KPU_RAM, UNCACHED, Bus, HardwareMisuseError
from build_rules.platforms.k210.peripherals import Clocks

REGISTERS = range(0x40800000, 0x40800048)
_FIFO, _STATUS, _RAW, _MASK, _CLEAR, _, _, _, _EIGHT_BIT_MODE = REGISTERS[::8]
_CALC_DONE = 1

# One-bit fields as (word, bit, value). Only this value is modelled, since nncase's runtime uses no other.
_FIXED = {
    "ram_flag": (0, 1, 0),
    "full_add": (0, 2, 0),
    "pad_type": (4, 3, 0),
    "first_stride": (4, 8, 0),
    "bypass_conv": (4, 9, 0),
    "load_para": (4, 10, 1),
    "load_coor": (5, 0, 1),
    "load_act": (7, 31, 1),
    "send_data_out": (11, 0, 0),
}


class Kpu:
    def __init__(self, bus: Bus, clocks: Clocks) -> None:
        self._bus = bus
        self._clocks = clocks
        self._words: list[int] = []
        self.has_worked = False

    def reset(self) -> None:
        self._words.clear()
        self._bus.write(REGISTERS.start, bytes(len(REGISTERS)))

    def write(self, address: int, value: int, size: int) -> None:
        bus = self._bus
        if not self._clocks.kpu_runs:
            raise HardwareMisuseError("the KPU was written with its clock off")
        if address == _FIFO:
            if size != 8:
                raise HardwareMisuseError("the KPU's FIFO takes only words of 64 bits")
            self._words.append(value)
            self.has_worked = True
        elif address == _CLEAR:
            bus.set_word(_RAW, bus.word(_RAW) & ~value)
        elif address not in (_STATUS, _RAW):
            bus.write(address, value.to_bytes(size, "little"))
        if len(self._words) == WORDS:
            layer, self._words = KpuLayer(tuple(self._words)), []
            self._run(layer)
        bus.set_word(_STATUS, bus.word(_RAW) & ~bus.word(_MASK))

    def _run(self, layer: KpuLayer) -> None:
        if fault := layer.fault():
            raise HardwareMisuseError(f"the KPU's layer {fault}")
        if not self._bus.word(_EIGHT_BIT_MODE) & 1:
            raise HardwareMisuseError("the KPU is set for weights of 16 bits, which is not emulated")
        for name, (word, bit, usual) in _FIXED.items():
            if layer.field(word, bit, 1) != usual:
                raise HardwareMisuseError(f"the KPU's layer has {name} = {1 - usual}, which is not emulated")
        weights_at, batch_norm_at, activation_at = layer.tables
        if activation_at % ACTIVATION_ALIGNMENT:
            raise HardwareMisuseError(f"the KPU's activation table is not aligned to {ACTIVATION_ALIGNMENT} bytes")
        weights = self._table("weights", weights_at, math.prod(layer.weight_shape))
        batch_norm = self._table("batch norm", batch_norm_at, 8 * layer.result_shape[0])
        activation = self._table("activation table", activation_at, ACTIVATION_BYTES)

        offsets = _offsets(layer.source, layer.source_shape)
        source = self._bus.array(KPU_RAM.start + layer.source.start, int(offsets.max()) + 1)[offsets]
        offsets = _offsets(layer.result, layer.result_shape)
        lines = self._bus.array(KPU_RAM.start + layer.result.start, int(offsets.max()) + 1).copy()
        lines[offsets] = kpu_arithmetic.compute(layer, source, weights, batch_norm, activation)
        self._bus.write(KPU_RAM.start + layer.result.start, lines.tobytes())
        if layer.field(0, 0, 1):  # int_en
            self._bus.set_word(_RAW, self._bus.word(_RAW) | _CALC_DONE)

    def _table(self, name: str, address: int, size: int) -> NDArray[np.uint8]:
        """Read a table. Its address must be uncached, as in nncase's modules/k210/src/runtime/ops/kpu_conv2d.cpp."""
        if address in CACHED:
            raise HardwareMisuseError(f"the KPU was given a cached address for its {name}")
        if address not in UNCACHED or address + size > UNCACHED.stop:
            raise HardwareMisuseError(f"the KPU was given an address outside the RAM for its {name}")
        table = self._bus.read(address, size)
        if table == STALE_RAM * size != self._bus.read(address - UNCACHED.start + CACHED.start, size):
            raise HardwareMisuseError(f"the KPU cannot see its {name}, which may still be in the CPU's cache")
        return np.frombuffer(table, np.uint8)


def _offsets(layout: Layout, shape: tuple[int, int, int]) -> NDArray[np.int64]:
    """Return each element's byte offset from the start of its feature map in the KPU's RAM."""
    channel, row, column = np.ogrid[: shape[0], : shape[1], : shape[2]]
    line = channel // layout.sharing * layout.channel_lines + row * layout.row_lines
    offsets: NDArray[np.int64] = line * LINE_BYTES + channel % layout.sharing * (LINE_BYTES // layout.sharing) + column
    if layout.start + offsets.max() >= len(KPU_RAM):
        raise HardwareMisuseError("a feature map reaches beyond the KPU's RAM")
    return offsets

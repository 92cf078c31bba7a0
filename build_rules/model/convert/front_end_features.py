"""A front end that is a model file. Here its reference interpreter runs it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.model.convert.reference import open_reference, read_signature
from build_rules.model.samples.audio.front_end import USUAL_RUN_MS, FrontEnd, table_of, whole_samples
from build_rules.model.samples.feed import Feed
from build_rules.model.samples.values import Array
from build_rules.project.model import Preprocessing


class ModelFeatures(FrontEnd):
    template = "model_file"

    def __init__(self, feed: Feed, declared: Preprocessing, keeps_state: bool) -> None:
        self._table, self._file, self.path = table_of(declared), declared.file, Path(declared.front_end)
        signature = read_signature(self.path)
        self.input = signature.inputs[0]
        self._check_ports(len(signature.outputs))
        self.span, self.gain = self.input.elements, np.float32((self._table.full_scale or 1) / 32768)
        self._reference = open_reference(self.path)
        self.has_state = self._reference.start_stream is not None
        # A file need not record the shapes of its outputs.
        (probe,) = self._reference.run([np.zeros(self.input.shape, self.input.dtype)])
        self.output = replace(signature.outputs[0], shape=probe.shape)
        self.width = self.output.elements
        self._check_sizes(feed.tensor)
        self.step = self._step(is_whole=self.width == feed.tensor.elements and not (self.has_state or keeps_state))
        self.unit, self.zero_point = self._units(feed)
        is_exact = self._reference.name == "tflite-micro" or not self.unit
        self.error = max(self._reference.slack[0], 0 if is_exact else 1)

    def rows(self, blocks: Iterable[Array]) -> Iterator[Array]:
        run = self._reference.start_stream() if self._reference.start_stream else self._reference.run
        for block in blocks:
            frames = (block * self.gain if self.input.dtype == "float32" else block).reshape(-1, *self.input.shape)
            rows = np.stack([run([np.ascontiguousarray(frame)])[0].ravel() for frame in frames])
            yield rows.astype(np.int64) - self.zero_point if self.unit else rows

    def _fault(self, what: str, fix: str) -> EdgeError:
        return EdgeError(f"{self._table.features} {what}", where=self._file, fix=fix)

    def _check_ports(self, outputs: int) -> None:
        source = self.input
        if outputs != 1:
            raise self._fault(f"has {outputs} outputs", "give a front end whose only output is the features")
        if source.dtype not in ("int16", "float32") or source.scale or len(_sizes(source)) != 1:
            what = f"takes {'quantised ' * bool(source.scale)}{source.dtype}{list(source.shape)}"
            raise self._fault(what, "give a front end that takes one channel of samples, as float32 or as int16 PCM")
        if self._table.full_scale and source.dtype == "int16":
            raise self._fault("takes PCM as it is, so `full_scale` has no meaning", "remove it")
        asked = self._table.window_ms
        if asked and (window := whole_samples(self._table, "window_ms", asked, self._file)) != source.elements:
            what = f"takes {source.elements} samples, and window_ms = {asked:g} is {window} at {self._table.rate} Hz"
            raise self._fault(what, "under [audio], remove `window_ms`, or correct `rate`")

    def _check_sizes(self, wanted: Tensor) -> None:
        """The model's input is one output, or several of them along its first axis, or as its columns."""
        given, taken = _sizes(self.output), _sizes(wanted)
        gives = f"gives {list(self.output.shape)}"
        if len(taken) < 2:
            fits = wanted.elements % self.width == 0
        elif len(given) < 2:
            fits = self.width == wanted.elements or (len(taken) == 2 and self.width in taken)
        else:
            fits = given[1:] == taken[1:] and taken[0] % given[0] == 0
        if not fits:
            what = f'{gives}, and the input "{wanted.name}" is {list(wanted.shape)}'
            raise self._fault(what, "give the front end that the model was trained with")
        if self._table.bands and self.width % self._table.bands:
            raise self._fault(f"{gives}, and `bands` is {self._table.bands}", "remove `bands` under [audio]")
        self.gives_blocks = len(given) > 1 or self.width == wanted.elements

    def _step(self, *, is_whole: bool) -> int:
        table = self._table
        if is_whole and not table.step_ms:
            return min(max(round((table.run_every_ms or USUAL_RUN_MS) * table.rate / 1000), 1), self.span)
        if not table.step_ms:
            fix = "set `step_ms` under [audio], as training had it; micro_speech has 20"
            raise self._fault(f"takes frames of {self.span} samples, and does not say how far apart they are", fix)
        if (step := whole_samples(table, "step_ms", table.step_ms, self._file)) > self.span:
            what = f"takes {self.span} samples, and step_ms = {table.step_ms:g} is {step}, which would skip some"
            raise self._fault(what, "correct `step_ms` or `rate` under [audio]")
        return step

    def _units(self, feed: Feed) -> tuple[float, int]:
        """Integers without a scale are meant for the model as they are, if it was made to take their type."""
        result, original = self.output, feed.original
        if result.dtype not in ("float32", "int8", "uint8", "int16", "int32"):
            raise self._fault(f"gives {result.dtype}", "give a front end whose features are float32 or integers")
        if result.scale or result.dtype == "float32":
            return result.scale, result.zero_point
        if result.dtype == original.dtype:
            return original.scale or 1, original.zero_point
        if np.dtype(result.dtype).itemsize == 1 and (feed.spec.mean, feed.spec.std) == (0, 1):
            what = f'gives {result.dtype} without a scale, and the input "{original.name}" is {original.dtype}'
            raise self._fault(what, "give a front end with float32 features, or set `mean` and `std` under [input]")
        return 1, 0


def _sizes(tensor: Tensor) -> list[int]:
    return [size for size in tensor.shape if size != 1]

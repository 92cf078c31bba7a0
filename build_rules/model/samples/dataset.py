"""Reads samples from the files and folders that users keep them in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.base.signature import Tensor
from build_rules.engine.files import walk
from build_rules.model.samples import images
from build_rules.model.samples.arrays import read_arrays
from build_rules.model.samples.audio.stream import AudioStream
from build_rules.model.samples.feed import Feed, make_feeds
from build_rules.model.samples.sensor import SensorStream
from build_rules.model.samples.streams import Stream
from build_rules.model.samples.values import Array, columns_of, quantise
from build_rules.model.sniff import refuse_placeholder
from build_rules.project.model import Preprocessing

_ARRAYS = frozenset({".bin", ".npy", ".npz"})
# The operators whose state is meant to last. A converter gives a fused LSTM variables whether that is meant or not.
_STREAMING = ("VAR_HANDLE", "SVDF", "Signal")
_CLASS_KEYS = ("labels", "y")


@dataclass(frozen=True)
class Sample:
    name: str
    inputs: tuple[Array, ...]  # As the model takes them.
    true_class: int | None = None
    picture: Path | None = None  # The file that it was made from, if that is a picture.


def sample_files(path: Path, stream: Stream | None = None) -> list[Path]:
    """Return the files of a data set in natural order, in which 2 comes before 10."""
    suffixes = _ARRAYS | (stream.suffixes if stream else images.SUFFIXES)
    kinds = f"{stream.kind if stream else 'pictures'}, .npy, .npz or .bin files"
    hint = "" if stream else "; sound needs [audio] in the model's file, and CSV needs [sensor]"
    if not path.exists():
        raise EdgeError(f"{path} does not exist")
    if not path.is_dir():
        if path.suffix.lower() not in suffixes:
            raise EdgeError(
                "cannot read samples from this kind of file", where=path.as_posix(), fix=f"give {kinds}{hint}"
            )
        return [path]
    members = [member for member in walk(str(path)) if Path(member).suffix.lower() in suffixes]
    members = [member for member in members if not re.search(r"(^|/)(\.|__MACOSX/)", member)]
    if not members:
        raise EdgeError("the folder holds no samples", where=path.as_posix(), fix=f"put {kinds} in it{hint}")
    members.sort(key=lambda member: re.sub(r"\d+", lambda digits: digits[0].zfill(20), member))
    return [path / member for member in members]


def class_folder(root: Path, file: Path) -> Path | None:
    parts = file.relative_to(root).parts
    return root / parts[0] if len(parts) > 1 else None


class Reader:
    """Reads samples for one model. It collects warnings about them in `warnings`."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        preprocessing: Preprocessing,
        originals: Sequence[Tensor] = (),
        operators: Sequence[str] = (),
    ) -> None:
        """`originals` are the same inputs before the build quantised them, and `operators` are that model's."""
        self.warnings: list[str] = []
        self.feeds = make_feeds(tensors, originals or tensors, preprocessing, self._warn)
        table = preprocessing.audio or preprocessing.sensor
        declared = table.keep_state if table else None
        has_variables = any(operator.startswith(_STREAMING) for operator in operators)
        self.keeps_state = has_variables if declared is None else declared  # From one sample of a file to the next.
        self.stream = _open_stream(self.feeds, preprocessing, self.keeps_state)

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def read(self, file: Path, name: str, true_class: int | None = None) -> Iterator[Sample]:
        refuse_placeholder(file)
        limits.SAMPLE_BYTES.require(file.stat().st_size, "the file has", file.as_posix())
        start = 0
        picture = None if self.stream or file.suffix.lower() in _ARRAYS else file
        for columns, classes in self._blocks(file):
            counts = {len(column) for column in (*columns, *([] if classes is None else [classes]))}
            if len(counts) > 1:
                what = f"its arrays hold different numbers of samples: {sorted(counts)}"
                raise EdgeError(what, where=file.as_posix())
            for index in range(count := counts.pop()):
                yield Sample(
                    name=f"{name}[{start + index}]" if start + count > 1 else name,
                    inputs=tuple(np.array(column[index]) for column in columns),
                    true_class=true_class if classes is None else int(classes[index]),
                    picture=picture,
                )
            start += count

    def recording(self, file: Path) -> Array | None:
        """Return a file's samples as P_feed takes them, or None if it holds the model's inputs themselves."""
        if not self.stream or file.suffix.lower() in _ARRAYS:
            return None
        refuse_placeholder(file)
        return self.stream.read(file)

    def random(self, count: int) -> Iterator[Sample]:
        """Yield seeded random samples, for a model without test data."""
        generator = np.random.default_rng(0)
        for index in range(count):
            yield Sample(f"random sample {index}", tuple(_noise(generator, feed) for feed in self.feeds))

    def _blocks(self, file: Path) -> Iterable[tuple[list[Array], Array | None]]:
        """Each block has an array of samples for each input, and the samples' classes if the file has them."""
        where, suffix, feed = file.as_posix(), file.suffix.lower(), self.feeds[0]
        if len(self.feeds) > 1 and suffix != ".npz":
            fix = f"give a .npz with an array for each: {', '.join(each.tensor.name for each in self.feeds)}"
            raise EdgeError(f"the model has {len(self.feeds)} inputs", where=where, fix=fix)
        if suffix in (".npy", ".npz"):
            largest = max(each.tensor.elements for each in self.feeds)
            return (self._from_archive(arrays, where) for arrays in read_arrays(file, largest))
        if suffix == ".bin":
            return [([feed.from_bytes(file.read_bytes(), where)], None)]
        if (stream := self.stream) and (samples := self.recording(file)) is not None:
            is_whole = stream.is_cut_into_windows or self.keeps_state
            return [([stream.windows(stream.padded(samples) if is_whole else stream.clip(samples))], None)]
        return [([feed.from_image(file)[None]], None)]

    def _from_archive(self, arrays: dict[str, Array], where: str) -> tuple[list[Array], Array | None]:
        names = [feed.original.name for feed in self.feeds]
        class_key = next((key for key in _CLASS_KEYS if key in arrays and key not in names and len(arrays) > 1), None)
        classes = _classes(arrays.pop(class_key), where) if class_key else None
        numbered = [[f"{stem}_{index}" for index in range(len(names))] for stem in ("input", "arr")]
        lone = [list(arrays)] if len(arrays) == len(names) == 1 else []
        keys = next((keys for keys in (names, *numbered, *lone) if all(key in arrays for key in keys)), None)
        if keys is None:
            fix = f"name the arrays {', '.join(names)}, or {', '.join(numbered[0])}"
            raise EdgeError(f"cannot tell the inputs among its arrays: {', '.join(arrays)}", where=where, fix=fix)
        return [feed.from_array(arrays[key], where) for feed, key in zip(self.feeds, keys, strict=True)], classes


def _open_stream(feeds: Sequence[Feed], declared: Preprocessing, keeps_state: bool) -> Stream | None:
    if not (declared.audio or declared.sensor):
        return None
    name = "audio" if declared.audio else "sensor"
    if len(feeds) != 1:
        fix = "keep the model's state in variables, or remove the table and fill the inputs yourself"
        raise EdgeError(f"[{name}] feeds one input, and the model has {len(feeds)}", where=declared.file, fix=fix)
    return AudioStream(feeds[0], declared, keeps_state) if declared.audio else SensorStream(feeds[0], declared)


def _classes(array: Array, where: str) -> Array:
    one_hot = array.ndim == 2 and array.shape[1] > 1
    classes = array.argmax(axis=1) if one_hot else array.reshape(-1)
    if classes.dtype.kind not in "iuf" or (classes % 1 != 0).any():
        raise EdgeError("the labels are not class numbers", where=where, fix="save them as whole numbers, or one-hot")
    return classes


def _noise(generator: np.random.Generator, feed: Feed) -> Array:
    tensor = feed.original
    if np.dtype(tensor.dtype).kind in "iu" and (tensor.scale or np.dtype(tensor.dtype).itemsize == 1):
        bounds = np.iinfo(tensor.dtype)
        return np.array(generator.integers(bounds.min, bounds.max, tensor.shape, endpoint=True), tensor.dtype)
    return quantise(np.array(generator.random(tensor.shape), np.float32), feed.tensor)


def as_columns(samples: Sequence[Sample]) -> list[Array]:
    """Return one array for each input, with the samples along its first axis."""
    return columns_of(sample.inputs for sample in samples)

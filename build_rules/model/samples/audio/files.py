"""Reads a sound file as one channel of 16-bit samples, at the model's rate."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from build_rules.base import limits
from build_rules.base.errors import EdgeError
from build_rules.model.samples.values import Array, joined
from build_rules.project.audio import SOUND_SUFFIXES

# These are listed so that such a file gets an error, and is not silently skipped.
_UNREADABLE = ".3gp .aac .ac3 .amr .ape .m4a .mka .mp4 .pcm .raw .sph .webm .wma .wv"
SUFFIXES = SOUND_SUFFIXES.union(_UNREADABLE.split())
_CONVERT = "convert it to WAV or FLAC, as with `ffmpeg -i IN OUT.wav`"
_BLOCK = 1 << 16
# libsndfile reads what there is of a damaged file, and tells of the damage only in its log.
_SHORT_CHUNK = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_BROKEN_OGG = re.compile("lacks an end-of-stream bit|reports a hole")
# Programs that write to a pipe cannot know the length. arecord, SoX and FFmpeg put about 2 or 4 GB in its place.
_UNKNOWN_SIZES = range(0x7F000000, 1 << 64)
_UNKNOWN_LENGTH = 2**63 - 1  # What libsndfile reports for such a FLAC file.
_NO_MP3_FRAME = 7  # SFE_BAD_FILE, whose text says that the file does not exist.
_MP3_END = 2048  # Room for the longest frame and an ID3v1 tag.


class _InOrder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each block, which makes an MP3 click."""
        return False


def read_sound(path: Path, rate: int) -> Array:
    """Several channels become their mean."""
    if path.suffix.lower() in _UNREADABLE.split():
        raise _unreadable(path, f"{path.suffix.lower()} files cannot be decoded", _CONVERT)
    with path.open("rb") as stream:
        try:
            file = _InOrder(stream)
        except soundfile.LibsndfileError as error:
            cause = "it holds no whole frame" if error.code == _NO_MP3_FRAME else error.error_string
            raise _unreadable(path, cause if stream.seek(0, 2) else "it is empty", _CONVERT) from None
        with file:
            samples = joined(map(_as_int16, _resampled(path, file, rate)))
            # libsndfile stops at the length that it has guessed, which is too short if the first frame is a large one.
            if file.format == "MP3" and stream.tell() + _MP3_END < stream.seek(0, 2) and not _states_length(path):
                raise _unreadable(path, "it does not state its length, so only its start can be decoded", _CONVERT)
    if not len(samples):
        fix = "remove it; if a recorder left it unfinished, mend it with `sox --ignore-length IN.wav OUT.wav`"
        raise _unreadable(path, "its header states no samples", fix)
    return samples


def _resampled(path: Path, file: _InOrder, rate: int) -> Iterator[Array]:
    if file.samplerate == rate:
        yield from _blocks(path, file, rate)
    else:
        resampler = soxr.ResampleStream(file.samplerate, rate, 1)
        yield from map(resampler.resample_chunk, _blocks(path, file, rate))
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _blocks(path: Path, file: _InOrder, rate: int) -> Iterator[Array]:
    """Yield the file as one channel, from -1 to 1. The last block is empty."""
    count, block, stated = 0, None, 0 if file.frames == _UNKNOWN_LENGTH else file.frames
    while block is None or len(block):
        length = max(count, stated) * rate // file.samplerate
        limits.SOUND.require(length, f"at {rate} Hz the sound has", path.as_posix())
        try:
            block = file.read(min(_BLOCK, file.frames - count), "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise _unreadable(path, f"it is cut short or damaged ({error.error_string.rstrip('.')})") from None
        # Lossy decoders overshoot a little.
        if not (peak := np.abs(block).max(initial=0)) <= 8:
            raise _unreadable(
                path, f"its samples reach {peak:g}, and full scale is 1", "scale them to between -1 and 1"
            )
        count += len(block)
        yield block.mean(axis=1)
    _require_whole(path, file.extra_info)
    if count < stated and (file.format != "MP3" or _states_length(path)):
        raise _unreadable(path, f"it is cut short or damaged, with {count:,} of its {stated:,} samples")


def _require_whole(path: Path, log: str) -> None:
    for stated, found in (map(int, sizes) for sizes in _SHORT_CHUNK.findall(log)):
        if stated > found + 8 and stated not in _UNKNOWN_SIZES:  # Some programs count the chunk's own header.
            raise _unreadable(path, f"it is cut short, with {found:,} of the {stated:,} bytes that its header states")
    if _BROKEN_OGG.search(log):
        raise _unreadable(path, "it is cut short, or a page of it is damaged")


def _states_length(mp3: Path) -> bool:
    """Without this tag, which follows any cover picture, an MP3's length is a guess from the size of the file."""
    with mp3.open("rb") as stream:
        return bool(re.search(rb"(Xing|Info)\0\0\0", stream.read(1 << 24)))


def _as_int16(block: Array) -> Array:
    samples: Array = np.clip(np.rint(block * 32768), -32768, 32767).astype(np.int16)
    return samples


def _unreadable(path: Path, cause: str, fix: str = "replace or remove it") -> EdgeError:
    cause = cause[0].lower() + cause[1:].rstrip(".")
    return EdgeError(f"cannot read the sound: {cause}", where=path.as_posix(), fix=fix)

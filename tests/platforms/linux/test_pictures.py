"""The built-in program's decoders and resizing, against Pillow as the host uses it. They run under sanitisers."""

import itertools
import os
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from build_rules.model.c_interface.picture_header import PICTURE_CODE
from build_rules.model.samples.images import read_image, resized
from build_rules.platforms.linux.decoders import Libpng, decoders
from build_rules.project.linux import host_arch
from build_rules.project.schema import InputSpec
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow

BUILTIN = REPOSITORY / "firmware/linux/builtin"
FITS = ("stretch", "crop", "letterbox")
ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    program = tmp_path_factory.mktemp("pictures") / "picture"
    jpeg, jpeg_headers, png = (Path(each.prepare(Path(os.devnull), print)[0]) for each in decoders(host_arch()))
    libpng = Path(Libpng(host_arch()).prepare(Path(os.devnull), print)[0])
    parts = ("files", "picture", "resize", "bmp", "png", "jpeg")
    sources = [Path(__file__).with_name("picture_main.c"), *(BUILTIN / f"edge_{part}.c" for part in parts)]
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover", "-ffp-contract=off", "-Wall", "-Werror"]
    flags += ["-I", BUILTIN, "-I", PICTURE_CODE, "-isystem", jpeg_headers / "include", "-isystem", png / "include"]
    linked = [*libpng.glob("*.o"), *jpeg.glob("lib/*"), f"-Wl,--gc-sections,-rpath,{jpeg / 'lib'}", "-lm"]
    subprocess.run(["cc", *flags, *sources, *linked, "-o", program], check=True)

    def run(files, width=13, height=9, channels=3, fit="stretch"):
        words = [program, *map(str, (width, height, channels, FITS.index(fit))), *files]
        settings = {"ASAN_OPTIONS": "detect_leaks=0:exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}
        return subprocess.run(words, capture_output=True, env=settings)

    return run


def assert_equals_host(board, files, width=13, height=9, channels=3, fit="stretch"):
    done = board(files, width, height, channels, fit)
    assert done.returncode == 0, done.stderr.decode()
    for file, ours in zip(
        files, np.frombuffer(done.stdout, np.uint8).reshape(-1, height, width, channels), strict=True
    ):
        theirs = resized(read_image(file), (width, height), InputSpec(resize=fit), grey=channels == 1)
        np.testing.assert_array_equal(ours, theirs, err_msg=f"{file.name} to {width}x{height}, {fit}")


def noise(width=13, height=9):
    return Image.fromarray(np.random.default_rng([width, height]).integers(0, 256, (height, width, 3), np.uint8))


def saved(folder, name, image, **options):
    image.save(folder / name, **options)
    return folder / name


def png(*chunks):
    framed = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data)) for kind, data in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png_chunks(colour, depth, interlaced, width=13, height=9):
    """Pillow writes few kinds of PNG. Any bytes are pixels, so these are random ones behind each of the filters."""
    rng = np.random.default_rng([colour, depth, interlaced])
    bits, rows = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour], b""
    for x, y, across, down in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if count := len(range(x, width, across)):
            for _ in range(y, height, down):
                rows += bytes([rng.integers(5)]) + rng.bytes((count * bits + 7) // 8)
    packed = zlib.compress(rows)
    header = (b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    palette = [(b"PLTE", rng.bytes(3 << depth))] if colour == 3 else []
    return [header, *palette, (b"IDAT", packed[:7]), (b"IDAT", packed[7:]), (b"IEND", b"")]


def bmp(bits, masks=(), height=9, colours=0):
    rng = np.random.default_rng(bits)
    extra = struct.pack(f"<{len(masks)}I", *masks) + rng.bytes(4 * colours)
    info = struct.pack("<IiiHHI12xI4x", 40, 13, height, 1, bits, 3 * bool(masks), colours)
    pixels = rng.bytes((13 * bits + 31) // 32 * 4 * abs(height))
    return b"BM" + struct.pack("<I4xI", 0, 54 + len(extra)) + info + extra + pixels


def written(folder, contents):
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in contents]


@pytest.mark.parametrize("size", [(13, 9), (1, 1), (3, 2)])
def test_every_kind_of_png(board, tmp_path, size):
    depths = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
    kinds = [(colour, depth, laced) for colour in depths for depth in depths[colour] for laced in (0, 1)]
    files = written(tmp_path, {f"{kind}.png": png(*png_chunks(*kind, *size)) for kind in kinds})
    assert_equals_host(board, files, *size)


def test_every_16_bit_grey_is_rounded_as_on_the_host(board, tmp_path):
    ramp = Image.fromarray(np.arange(1 << 16, dtype=np.uint16).reshape(256, 256))
    assert_equals_host(board, [saved(tmp_path, "ramp.png", ramp)], 256, 256)


def test_a_png_with_metadata_or_a_harmless_flaw_gives_the_hosts_pixels(board, tmp_path):
    header, first, second, end = png_chunks(2, 8, 0)
    indexed, palette, *rest = png_chunks(3, 4, 0)
    grey, *grey_rest = png_chunks(0, 16, 0)
    exif = Image.Exif()
    exif[0x0112] = 6
    turned, pixels = (b"eXIf", exif.tobytes()[6:]), first[1] + second[1]
    repeats = zlib.compress((b"\0" + bytes(range(39))) * 4 + b"\0" * 40 * 4 + b"\0" + bytes(range(39)))
    files = {
        "gamma": [header, (b"gAMA", struct.pack(">I", 100_000)), (b"sBIT", b"\4\4\4"), first, second, end],
        "transparent colour": [header, (b"tRNS", bytes(6)), first, second, end],
        "transparent grey": [grey, (b"tRNS", bytes(2)), *grey_rest],
        "transparent palette": [indexed, palette, (b"tRNS", bytes(range(16))), *rest],
        "long palette": [indexed, (b"PLTE", palette[1] * 16), *rest],
        "short palette": [indexed, (b"PLTE", palette[1][:9]), *rest],
        "many comments": [header, *[(b"tEXt", b"a\0b")] * 1500, first, second, end],
        "large private chunk": [header, (b"prVt", bytes(9_000_000)), first, second, end],
        "unknown critical chunk": [header, (b"PrVt", b"a"), first, second, end],
        "many private chunks": [header, *[(b"prVt", b"a")] * 1500, first, second, turned, end],
        "late exif": [header, first, second, turned, end],
        "no end": [header, turned, first, second],
        "extra rows": [header, (b"IDAT", zlib.compress(zlib.decompress(pixels) * 2)), end],
        "window declared too small": [header, (b"IDAT", b"\x08\x1d" + repeats[2:]), end],
    }
    assert_equals_host(board, written(tmp_path, {f"{name}.png": png(*chunks) for name, chunks in files.items()}))


def test_a_png_may_be_over_a_million_pixels_wide(board, tmp_path):
    assert_equals_host(board, [saved(tmp_path, "wide.png", Image.new("L", (1_000_001, 1), 77))], 4, 1)


@pytest.mark.parametrize("chunk", [b"IHDR", b"tEXt", b"IDAT"])
def test_a_png_with_a_wrong_checksum_is_refused(board, tmp_path, chunk):
    header, *rest = png_chunks(2, 8, 0)
    data = bytearray(png(header, (b"tEXt", b"a\0b"), *rest))
    start = data.rindex(chunk)
    data[start + 4 + int.from_bytes(data[start - 4 : start])] ^= 1
    done = board(written(tmp_path, {"a.png": data}))
    assert (done.returncode, done.stderr.partition(b"picture: ")[2]) == (1, chunk + b": CRC error\n")


def test_every_kind_of_deflate_block(board, tmp_path):
    """Tiles make long matches, and noise makes long codes."""
    tiled = Image.fromarray(np.tile(np.asarray(noise(40, 30)) // 8, (4, 4, 1)))
    tiled.paste((9, 9, 9), (0, 50, 160, 70))
    ways = [{"compress_level": 0}, {"compress_level": 9}, {"compress_type": zlib.Z_FIXED}]
    assert_equals_host(board, [saved(tmp_path, f"{at}.png", tiled, **way) for at, way in enumerate(ways)], 160, 120)


def test_every_kind_of_bmp(board, tmp_path):
    files = [saved(tmp_path, f"{mode}.bmp", noise().convert(mode)) for mode in ("1", "L", "P", "RGB", "RGBA")]
    others = {
        "555.bmp": bmp(16),
        "565.bmp": bmp(16, (0xF800, 0x7E0, 0x1F)),
        "masked.bmp": bmp(32, (0xFF0000, 0xFF00, 0xFF)),
        "top-down.bmp": bmp(24, height=-9),
        "sixteen.bmp": bmp(4, colours=16),
    }
    assert_equals_host(board, files + written(tmp_path, others))


def test_every_kind_of_jpeg(board, tmp_path):
    ways = [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"progressive": True}]
    files = [saved(tmp_path, f"{at}.jpg", noise(37, 21), **way) for at, way in enumerate(ways)]
    inks = Image.merge("CMYK", [*noise(37, 21).split(), noise(21, 37).split()[0].transpose(Image.Transpose.TRANSPOSE)])
    files += [saved(tmp_path, "grey.jpg", noise(37, 21).convert("L")), saved(tmp_path, "inks.jpg", inks)]
    assert_equals_host(board, files, 37, 21)


def test_a_photograph_is_turned_as_its_exif_says(board, tmp_path):
    files = []
    for orientation, suffix, order in itertools.product(range(1, 9), ("jpg", "png"), "<>"):
        exif = Image.Exif()
        exif.endian, exif[0x0110], exif[0x0112] = order, "a camera", orientation
        files.append(saved(tmp_path, f"{len(files)}.{suffix}", noise(), exif=exif))
    assert_equals_host(board, files)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("width", "height", "channels"), [(16, 16, 3), (23, 10, 1), (7, 30, 3)])
def test_resizing_gives_the_hosts_bytes(board, tmp_path, fit, width, height, channels):
    sizes = [*np.random.default_rng(width).integers(3, 90, (30, 2)).tolist(), (width, height), (1, 1), (640, 480)]
    files = [saved(tmp_path, f"{at}.bmp", noise(*size)) for at, size in enumerate(sizes)]
    assert_equals_host(board, files, width, height, channels, fit)


@pytest.mark.parametrize("suffix", ["bmp", "png", "jpg"])
def test_half_a_file_is_refused(board, tmp_path, suffix):
    file = saved(tmp_path, f"half.{suffix}", noise(64, 64))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    done = board([file])
    assert (done.returncode, done.stderr.decode()) == (
        1,
        f"edge: {file}: cannot read the picture: the file is cut short\n",
    )


def test_another_format_is_refused(board, tmp_path):
    assert b"it is not a BMP, PNG or JPEG file" in board([saved(tmp_path, "a.gif", noise())]).stderr


def test_damage_is_never_read_past(board, tmp_path):
    """A PNG's checksums are made right again, so that the damage reaches the inflater."""
    rng = np.random.default_rng(0)

    def damaged(data):
        data = bytearray(data)
        for at in rng.integers(len(data), size=2):
            data[at] ^= 1 << rng.integers(8)
        return bytes(data)

    exif = Image.Exif()
    exif[0x0112] = 6
    photo = saved(tmp_path, "photo.jpg", noise(), exif=exif).read_bytes()
    header = (b"IHDR", struct.pack(">IIBBBBB", 40, 30, 8, 0, 0, 0, 0))
    packed = zlib.compress(bytes(rng.choice([0, 0, 0, 1, 2, 3], 41 * 30).tolist()))
    statuses = set()
    for _ in range(40):
        for content in (
            png(header, (b"eXIf", damaged(exif.tobytes()[6:])), (b"IDAT", damaged(packed))),
            damaged(bmp(4, colours=16)[:54]) + bmp(4, colours=16)[54:],
            damaged(photo[:60]) + photo[60:],
        ):
            done = board(written(tmp_path, {"damaged": content}))
            assert done.returncode == 0 or (done.returncode == 1 and b"cannot read the picture" in done.stderr), done
            statuses.add(done.returncode)
    assert statuses == {0, 1}

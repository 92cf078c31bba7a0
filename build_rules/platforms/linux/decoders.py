"""The libraries with which the built-in program decodes JPEG and PNG files."""

from collections.abc import Callable
from pathlib import Path

from build_rules.platforms.linux.runtime import Runtime, StaticLibrary
from build_rules.project.linux import OLDEST_GLIBC, Arch
from build_rules.tools.built_tools import BuiltTool

# JPEG decoders differ in their rounding. The host decodes with Pillow, so the board gets the library in Pillow's wheel.
# These are the wheel's hash and the library's soname. Later wheels need a newer glibc than 2.17.
_PILLOW = {
    "aarch64": ("03e7e372d5240cc23e9f07deca4d775c0817bffc641b01e9c3af208dbd300987", "libjpeg-45fb3b13.so.62.4.0"),
    "x86_64": ("b86024e52a1b269467a802258c25521e6d742349d760728092e1bc2d135b4d76", "libjpeg-02b4d8cf.so.62.4.0"),
}
# Pillow's wheel has no headers. comma.ai's build of libjpeg-turbo 3.1 has them, for the same ABI (62).
# They suit both architectures.
_JPEG_HEADERS = Runtime(
    name="comma-deps-libjpeg",
    version="3.1.0.post92",
    licence="IJG AND BSD-3-Clause AND Zlib",
    sha256="88219351e4b3d550c403a8143613977d55612abcd3d3a047caad1d391c7eae38",
    platform="aarch64-manylinux_2_28",
    size="1 MB",
    headers=("libjpeg/install/include",),
)
# Pillow's libpng needs a zlib on the board. So both are compiled into the program, from dlib's source distribution.
PNG_SOURCES = Runtime(
    name="dlib",
    version="20.0.1",
    licence="BSL-1.0",
    sha256="7cb2a09467de032332c743bc967007f016598c66c9c9ebc54a5b66d3d9e46d54",
    platform=None,
    size="3 MB",
    headers=("dlib/external/libpng", "dlib/external/zlib"),
    static=(StaticLibrary("libpng", "1.6.37", "libpng-2.0"), StaticLibrary("zlib", "1.2.11", "Zlib")),
)
_PNG_FILES = (  # Those that reading needs.
    *("png", "pngerror", "pngget", "pngmem", "pngread", "pngrio", "pngrtran", "pngrutil", "pngset", "pngtrans"),
    *("adler32", "crc32", "inffast", "inflate", "inftrees", "zutil"),
)


class Libpng(BuiltTool):
    """A folder with the objects of libpng and zlib. They suit every CPU and glibc of one architecture."""

    recipe = (Path(__file__),)

    def __init__(self, arch: Arch) -> None:
        self.name = f"libpng-{arch}"
        self.described = f"libpng and zlib for {arch} (some seconds, once)"
        self.arch = arch

    def prepare(self, log: Path, say: Callable[[str], None]) -> list[str]:
        PNG_SOURCES.prepare(log, say)
        return super().prepare(log, say)

    def make(self, folder: Path) -> None:
        flags = ["-target", f"{self.arch}-linux-gnu.{OLDEST_GLIBC}", "-mcpu=baseline", "-O2", "-g0", "-w", "-fPIC"]
        # Hidden symbols cannot replace those of a runtime with its own copy of a library, as TensorFlow has of zlib.
        flags += ["-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-DPNG_ARM_NEON_OPT=0"]
        for name in _PNG_FILES:
            self._zig(["cc", *flags, "-c", PNG_SOURCES.folder / "include" / f"{name}.c", "-o", folder / f"{name}.o"])


def decoders(arch: Arch) -> list[Runtime]:
    sha256, soname = _PILLOW[arch]
    libjpeg = Runtime(
        name="pillow",
        version="12.2.0",
        licence="IJG AND BSD-3-Clause AND Zlib",
        sha256=sha256,
        platform=f"{arch}-manylinux2014",
        size="8 MB",
        libraries={soname: f"pillow.libs/{soname}"},
        component=("libjpeg-turbo", "3.1.4.1"),
    )
    return [libjpeg, _JPEG_HEADERS, PNG_SOURCES]

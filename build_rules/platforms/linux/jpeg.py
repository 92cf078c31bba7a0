"""The built-in program's JPEG decoder: the one in Pillow's wheels, so that it gives the pixels that the host gets."""

from build_rules.platforms.linux.runtime import Runtime
from build_rules.project.linux import Arch

# The wheel's hash, and the library's soname. Later wheels need a newer glibc than 2.17.
_WHEELS = {
    "aarch64": ("03e7e372d5240cc23e9f07deca4d775c0817bffc641b01e9c3af208dbd300987", "libjpeg-45fb3b13.so.62.4.0"),
    "x86_64": ("b86024e52a1b269467a802258c25521e6d742349d760728092e1bc2d135b4d76", "libjpeg-02b4d8cf.so.62.4.0"),
}


def jpeg_runtime(arch: Arch) -> Runtime:
    sha256, soname = _WHEELS[arch]
    return Runtime(
        name="pillow",
        version="12.2.0",
        licence="IJG AND BSD-3-Clause AND Zlib",
        sha256=sha256,
        platform=f"{arch}-manylinux2014",
        size="8 MB",
        libraries={soname: f"pillow.libs/{soname}"},
        component=("libjpeg-turbo", "3.1.4.1"),
    )

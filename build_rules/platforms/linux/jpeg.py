"""The built-in program's JPEG decoder."""

from build_rules.platforms.linux.decoders import decoders
from build_rules.platforms.linux.runtime import Runtime
from build_rules.project.linux import Arch


def jpeg_runtime(arch: Arch) -> Runtime:
    return decoders(arch)[0]

"""The library that a bundle carries."""

from build_rules.platforms.linux.runtime import Runtime

ONNXRUNTIME = Runtime(
    name="onnxruntime",
    version="1.31.1",
    licence="MIT",
    sha256="0b9a492176886992e0e875f06bc0367e333f5fff11711a2d642e18b02f3009cc",
    platform="aarch64-manylinux_2_28",
    size="25 MB",
    libraries={"libonnxruntime.so.1": "onnxruntime/capi/libonnxruntime.so.1.31.1"},
)

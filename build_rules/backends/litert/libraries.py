"""The libraries that a bundle may carry. The C files in templates/ declare functions of exactly these versions."""

from build_rules.platforms.linux.runtime import Runtime

# The wheel's WebGPU plugin is left out, because it has instructions that ARMv8.0 lacks.
LITERT = Runtime(
    name="ai-edge-litert",
    version="2.3.0",
    licence="Apache-2.0",
    sha256="9891611b23a87cc2ace60e4b5ee9a2ee6f0fb7f395f009470961ae6e6310e1b8",
    platform="aarch64-manylinux_2_28",
    size="15 MB",
    libraries={"libLiteRt.so": "ai_edge_litert/libLiteRt.so"},
)
TENSORFLOW = Runtime(
    name="tensorflow",
    version="2.16.1",
    licence="Apache-2.0",
    sha256="c612cdd436bb55b8dae1ecdd1d253496c95b006870b7165b8480c6606b8622aa",
    platform="aarch64-manylinux_2_28",
    size="700 MB",
    libraries={
        "libtensorflow_cc.so.2": "tensorflow/libtensorflow_cc.so.2",
        "libtensorflow_framework.so.2": "tensorflow/libtensorflow_framework.so.2",
        "libomp-e9212f90.so.5": "tensorflow.libs/libomp-e9212f90.so.5",
    },
    indirect=("libtensorflow_framework.so.2", "libomp-e9212f90.so.5"),
)

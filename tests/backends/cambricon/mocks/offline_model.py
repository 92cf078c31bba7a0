"""A mock of an offline model: one affine map from all inputs to all outputs, each flattened with its channels last.

The mocks of the compilers write it, and the mock of CNRT runs it. So a wrong order or type gives wrong numbers.
"""

import math
from pathlib import Path

import numpy as np

CODES = {"FLOAT16": 0x12, "FLOAT32": 0x13, "INT32": 0x23, "UINT8": 0x31}
MOST_CORES = {"MLU220": 4, "MLU270": 16}


def write(stem, version, cores, inputs, outputs, matrix):
    """`inputs` and `outputs` are pairs of a type and a shape. The last column of `matrix` is added."""
    assert 1 <= cores <= MOST_CORES[version], f"mock: the {version} has no {cores} cores"
    rows, columns = (sum(math.prod(shape) for _, shape in ports) for ports in (outputs, inputs))
    assert matrix.shape == (rows, columns + 1)
    head = [{"MLU270": 5, "MLU220": 6}[version], cores, len(inputs), len(outputs)]
    for dtype, shape in [*inputs, *outputs]:
        head += [CODES[dtype], len(shape), *shape]
    Path(f"{stem}.cambricon").write_bytes(b"\x7fMEF" + np.array(head, "<i4").tobytes() + matrix.astype("<f4").tobytes())

    lines = ["Function number: 1", "Function #0 {", "Name: subnet0"]
    for kind, ports in (("Input", inputs), ("Output", outputs)):
        lines.append(f"{kind} number: {len(ports)}")
        for index, (dtype, shape) in enumerate(ports):
            lines += [f"  {kind} #{index}.", f"    Shape(dim): {' '.join(map(str, shape))} ", "    Name: "]
            lines.append(f"    Data type: CNRT_{dtype}        Dim Order: CNRT_NHWC")
    lines += ["Kernel header #0:", f"  Core version: {version}", f"  Model Parallelism: {cores}", "}"]
    Path(f"{stem}.cambricon_twins").write_text("\n".join(lines))

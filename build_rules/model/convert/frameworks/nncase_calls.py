"""nncase's compiler and simulator. The calls follow python/nncase/native/ffi.cpp in nncase 1.9.

Nothing here may import onnxruntime: loaded after nncase, it crashes the process.
"""

from collections.abc import Sequence
from pathlib import Path

import nncase
import numpy as np

from build_rules.model.convert.frameworks.network import Array, load_columns, run_each


def compile_model(
    source: str, weights: str | None, calibration: str | None, pixels: list[float] | None, dump: str, kmodel: str
) -> None:
    """Without `calibration`, the model stays in float. With `pixels`, its input is uint8 and spans that real range."""
    columns = load_columns(calibration) if calibration else []
    options = nncase.CompileOptions()
    options.target, options.dump_dir = "k210", dump
    options.dump_ir = options.dump_asm = bool(columns)
    if pixels:
        options.preprocess, options.input_type, options.input_range = True, "uint8", pixels
        options.input_shape = columns[0].shape[1:]
        # Naming the same layout everywhere adds no transposition, whatever the real layout is. A std of 0 adds no
        # arithmetic. See src/transforms/neutral/pre_process_setting.cpp.
        options.input_layout = options.model_layout = options.output_layout = "NCHW"
        options.std = [0.0]

    compiler, content = nncase.Compiler(options), Path(source).read_bytes()
    if weights:
        compiler.import_caffe(Path(weights).read_bytes(), content)
    elif source.endswith(".onnx"):
        compiler.import_onnx(content, nncase.ImportOptions())
    else:
        compiler.import_tflite(content, nncase.ImportOptions())

    if columns:
        quantisation = nncase.PTQTensorOptions()
        quantisation.calibrate_method, quantisation.samples_count = "no_clip", len(columns[0])
        # All the samples of the first input come first, then those of the next. nncase checks neither the type nor the
        # length of these bytes: see run_calibration_eval in src/nncase/compiler.cpp.
        quantisation.set_tensor_data(b"".join(column.tobytes() for column in columns))
        compiler.use_ptq(quantisation)
    compiler.compile()
    Path(kmodel).write_bytes(compiler.gencode_tobytes())


def simulate(kmodel: str, samples: str, answers: str) -> None:
    content = Path(kmodel).read_bytes()  # The simulator does not copy it.
    simulator = nncase.Simulator()
    simulator.load_model(content)

    def run(inputs: Sequence[Array]) -> list[Array]:
        arrays = [np.ascontiguousarray(array) for array in inputs]
        for index, array in enumerate(arrays):
            simulator.set_input_tensor(index, nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
        return [simulator.get_output_tensor(index).to_numpy().copy() for index in range(simulator.outputs_size)]

    np.savez(answers, *run_each(run, load_columns(samples)))

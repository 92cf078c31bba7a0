"""Run in nncase's environment: `compile M.onnx M.kmodel [X.npz]`, or `simulate M.kmodel X.npz Y.npz`."""

import sys
import tempfile
from pathlib import Path

import nncase
import numpy as np


def compile_model(source, kmodel, samples=None):
    with tempfile.TemporaryDirectory() as dump:
        options = nncase.CompileOptions()
        options.target, options.dump_dir = "k210", dump
        compiler = nncase.Compiler(options)
        compiler.import_onnx(Path(source).read_bytes(), nncase.ImportOptions())
        if samples:
            columns, quantisation = list(np.load(samples).values()), nncase.PTQTensorOptions()
            quantisation.samples_count = len(columns[0])
            quantisation.set_tensor_data(b"".join(column.tobytes() for column in columns))
            compiler.use_ptq(quantisation)
        compiler.compile()
        Path(kmodel).write_bytes(compiler.gencode_tobytes())


def simulate(kmodel, samples, answers):
    content, simulator, rows = Path(kmodel).read_bytes(), nncase.Simulator(), []
    simulator.load_model(content)
    for inputs in zip(*np.load(samples).values(), strict=True):
        for index, array in enumerate(inputs):
            simulator.set_input_tensor(index, nncase.RuntimeTensor.from_numpy(array))
        simulator.run()
        rows.append([simulator.get_output_tensor(at).to_numpy().copy() for at in range(simulator.outputs_size)])
    np.savez(answers, *map(np.stack, zip(*rows, strict=True)))


{"compile": compile_model, "simulate": simulate}[sys.argv[1]](*sys.argv[2:])

"""Calls a function of `convert.frameworks` in a new process, with the Python that has its framework."""

import json
import os
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from build_rules.base.errors import EdgeError, ToolError
from build_rules.model.convert.frameworks.network import Array, load_columns
from build_rules.tools import identity, process

_MAIN = Path(__file__).with_name("frameworks") / "__main__.py"
_SECONDS = 600
# For repeatable results: one thread, no GPU, and no kernels that are chosen by the CPU's model.
_REPEATABLE = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    **dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1"),
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "",
    "KERAS_BACKEND": "tensorflow",
    "MXNET_ENGINE_TYPE": "NaiveEngine",
}


def call(tool: str, function: str, **arguments: object) -> list[str]:
    """Run "module:function" under a time limit, and return its warnings. All that it prints goes to the step's log."""
    python, *further_packages = identity.prepared[tool]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | _REPEATABLE
    environment["PATH"] = os.pathsep.join([os.path.dirname(python), environment.get("PATH", "")])
    limit = time_limit()
    with tempfile.TemporaryDirectory() as folder:
        request, reply = Path(folder, "request.json"), Path(folder, "reply.json")
        asked = {"function": f"build_rules.model.convert.frameworks.{function}", "arguments": arguments}
        request.write_text(json.dumps(asked, default=os.fspath), encoding="utf-8")
        command: process.Arguments = [python, _MAIN, request, reply, *further_packages]
        with process.start(command, stdout=None, stderr=None, env=environment) as converter:
            try:
                code = converter.wait(limit)
            except process.TimeoutExpired:
                converter.kill()
                fix = "if it needs longer, set DOIT_EDGE_TIME_LIMIT to more seconds"
                raise ToolError(f"{tool} did not finish within {limit:g} s, and was stopped", fix=fix) from None
        if not reply.exists():
            how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
            raise ToolError(f"{tool} {how} before it had an answer")
        answer = json.loads(reply.read_text(encoding="utf-8"))
    if "what" in answer:
        raise ToolError(answer.pop("what"), **answer)
    return list(answer["warnings"])


def run_samples(tool: str, function: str, columns: Sequence[Array], **arguments: object) -> list[Array]:
    """Call a function that reads the archive `samples` and writes the archive `answers`, and return the answers."""
    with tempfile.TemporaryDirectory() as folder:
        samples, answers = Path(folder, "samples.npz"), Path(folder, "answers.npz")
        np.savez(samples, *columns)
        call(tool, function, samples=samples, answers=answers, **arguments)
        return load_columns(answers)


def time_limit() -> float:
    text = os.environ.get("DOIT_EDGE_TIME_LIMIT") or str(_SECONDS)
    if not text.isdecimal() or not int(text):
        raise EdgeError(f'"{text}" is not a number of seconds', where="DOIT_EDGE_TIME_LIMIT")
    return int(text)

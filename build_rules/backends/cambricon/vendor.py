"""Runs a generated script in the vendor's environment."""

import json
from pathlib import Path

from build_rules.backends.cambricon.build import Files
from build_rules.base.errors import ToolError
from build_rules.base.templates import environment
from build_rules.model.convert.framework_process import time_limit
from build_rules.project.linux import Mlu
from build_rules.tools import identity, process
from build_rules.tools.cambricon import VARIABLE, VendorEnvironment

# The vendor's tools get only these plain names, so none of the user's paths has to be written in an .ini file.
_SCRIPT, _STEM = "_compile.py", "_offline"
_LINES_SHOWN = 4


def run_script(template: str, script: Path, card: Mlu, cores: int | None, **values: object) -> Files:
    """Write the script, run it in the current folder, and return the files that the vendor's compiler wrote."""
    jinja = environment(Path(__file__).with_name("templates"), literal=ascii)
    text = jinja.get_template(template).render(values, stem=_STEM, core_version=card.version, cores=cores or card.cores)
    for path in (script, Path(_SCRIPT)):
        path.write_bytes(text.encode("ascii"))

    users_variables, *words = identity.prepared[VendorEnvironment().name]
    command = [word.replace("{folder}", str(Path.cwd())) for word in words]
    code, output = process.run([*command, "python3", _SCRIPT], timeout=time_limit(), env=json.loads(users_variables))
    print(output)
    last_lines = [line[:200] for line in output.strip().splitlines()[-_LINES_SHOWN:]]
    if code != 0:
        what = f"the script failed in Cambricon's environment, with code {code}"
        raise ToolError(what, details=last_lines, fix=_advice(output))
    files = Files(Path(f"{_STEM}.cambricon"), Path(f"{_STEM}.cambricon_twins"))
    if not (files.model.is_file() and files.twins.is_file()):
        fix = f"check that {VARIABLE} runs the words after it in {{folder}}, and that the MLU has the model's layers"
        raise ToolError("Cambricon's compiler wrote no offline model with a twins file", details=last_lines, fix=fix)
    return files


def _advice(output: str) -> str:
    if "can't open file" in output:
        return f"let {VARIABLE} share the step's folder and start in it; {{folder}} stands for its path"
    if "No module named 'torch" in output:
        return f"let {VARIABLE} activate the Python environment that has torch_mlu"
    if "SyntaxError" in output:
        return "write the module and its imports for the vendor's Python, which may be 3.5: so with no f-strings"
    return ""

"""Calls one function: `python __main__.py REQUEST.json REPLY.json [FOLDER OF FURTHER PACKAGES]`."""

import gc
import json
import os
import pkgutil
import sys
import traceback
import types
from pathlib import Path


def main() -> None:
    request_file, reply_file, *further_packages = sys.argv[1:]
    gc.set_threshold(100_000)  # Rarer garbage collections make the import of TensorFlow a third faster.
    sys.argv = sys.argv[:1]  # A user's training script may parse its command line on import.
    sys.path = [*sys.path[1:], *further_packages]
    # Register the package without running its __init__, which imports libraries that this Python lacks.
    package = sys.modules["build_rules"] = types.ModuleType("build_rules")
    package.__path__ = [str(Path(__file__).parents[3])]
    from build_rules.base.errors import EdgeError

    request = json.loads(Path(request_file).read_text(encoding="utf-8"))
    reply: dict[str, object]
    try:
        reply = {"warnings": pkgutil.resolve_name(request["function"])(**request["arguments"]) or []}
    except EdgeError as error:
        traceback.print_exc()
        details = [*error.details, *_users_line(error.__cause__)]
        reply = {"what": error.what, "where": error.where, "details": details, "fix": error.fix}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        first, *rest = [line.strip()[:200] for line in str(error).strip().splitlines() if line.strip()] or [""]
        reply = {"what": f"{type(error).__name__}: {first}", "details": [*rest[:3], *_users_line(error)]}
    Path(reply_file).write_text(json.dumps(reply), encoding="utf-8")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # Frameworks can hang or crash while they shut down.


def _users_line(error: BaseException | None) -> list[str]:
    frames = traceback.extract_tb(error.__traceback__ if error else None)
    users = [frame for frame in frames if frame.filename.startswith(os.getcwd())]
    return [f"at {os.path.relpath(frame.filename)}:{frame.lineno}" for frame in users[-1:]]


main()

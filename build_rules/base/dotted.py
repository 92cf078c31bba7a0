"""Names of heavy code, for tables that a build with nothing to do must be able to read without importing it."""

import pkgutil
from typing import Any

Dotted = str  # "package.module:name". tests/test_dotted_names.py checks that each one resolves.


def load(name: Dotted) -> Any:
    return pkgutil.resolve_name(name)

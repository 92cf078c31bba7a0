"""Refers to code by name, so that a build with nothing to do can read a table without importing that code."""

import pkgutil
from typing import Any

Dotted = str  # "package.module:name". tests/test_dotted_names.py checks that each one resolves.


def load(name: Dotted) -> Any:
    return pkgutil.resolve_name(name)

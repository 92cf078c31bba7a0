"""Converts source models to the formats that backends read, and runs them on reference interpreters."""

import os

# onnxruntime sends usage reports to Microsoft unless this is set before it starts: see Privacy.md in its wheel.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

"""Brings source models into the forms that backends take, and runs them on reference interpreters."""

import os

# onnxruntime reports its use to Microsoft unless this is set before it starts: see Privacy.md in its wheel.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

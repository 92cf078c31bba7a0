import os

# Tests also start onnxruntime as an oracle, without build_rules.convert, which turns its telemetry off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

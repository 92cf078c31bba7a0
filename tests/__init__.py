import os
import signal

# Tests also start onnxruntime as an oracle, without build_rules.model.convert, which turns its telemetry off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# A shell starts a background job with Ctrl-C ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

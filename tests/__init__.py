import gc
import os
import signal

# Tests also start onnxruntime as an oracle, without build_rules.model.convert, which turns its telemetry off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# The tests already fill every core. With more threads, each process that imports NumPy only spins for a while.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# TVM and the collected tests leave millions of objects, which Python would otherwise scan for cycles again and again.
gc.set_threshold(50_000, 20, 100)

# A shell starts a background job with Ctrl-C ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

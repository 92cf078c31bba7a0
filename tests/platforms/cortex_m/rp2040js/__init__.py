"""A Pico in rp2040js, the emulator of Wokwi. doit-edge has no part in its core, clocks or USB controller."""

import functools
import os
import queue
import shutil
import struct
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent


class Pico:
    """A Link to the USB serial port."""

    baud = None

    def __init__(self, process):
        self._process = process
        self._heard = {kind: queue.Queue() for kind in ("data", "answer", "clocks", "end")}
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()

    def _listen(self):
        for line in self._process.stdout:
            kind, _, text = line.rstrip("\n").partition(" ")
            self._heard[kind].put(text)

    def _send(self, kind, data):
        print(kind, data.hex(), file=self._process.stdin, flush=True)

    def next(self, kind):
        return self._heard[kind].get(timeout=60)

    def write(self, data):
        self._send("data", data)

    def read(self, timeout):
        try:
            return bytes.fromhex(self._heard["data"].get(timeout=timeout))
        except queue.Empty:
            assert self._process.poll() is None, list(self._heard["end"].queue)
            return b""

    def send_request(self, kind, code, value=0, index=0, length=0, data=b""):
        self._send("setup", struct.pack("<BBHHH", kind, code, value, index, length or len(data)) + data)

    def request(self, kind, code, value=0, index=0, length=0, data=b""):
        """Make a control transfer, and return the answer, or None for a stall."""
        self.send_request(kind, code, value, index, length, data)
        answer = self.next("answer")
        while len(answer) % 128 == 0 and 0 < len(answer) < 2 * length:
            answer += self.next("answer")
        return None if answer == "stall" else bytes.fromhex(answer)


@functools.cache
def _installed(base):
    folder = base / "rp2040js"
    folder.mkdir()
    for file in HERE.glob("package*.json"):
        shutil.copy(file, folder)
    command = ["npm", "ci", "--silent", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "node_modules"


@contextmanager
def in_rp2040js(uf2, tmp_path_factory):
    environment = os.environ | {"NODE_PATH": str(_installed(tmp_path_factory.getbasetemp()))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", HERE / "pico.cjs", uf2], env=environment, **pipes) as process:
        pico = Pico(process)
        try:
            yield pico
        finally:
            process.kill()
            pico.listener.join()

"""QEMU, by default as an STM32F405, which has the F446's core, memory and USART2."""

import os
import select
import subprocess
from contextlib import contextmanager


class Console:
    baud = None

    def __init__(self, process):
        self._process = process

    def write(self, data):
        os.write(self._process.stdin.fileno(), data)

    def read(self, timeout):
        ready, _, _ = select.select([self._process.stdout], [], [], timeout)
        if ready and not (data := os.read(self._process.stdout.fileno(), 4096)):
            raise EOFError("QEMU has ended")
        return data if ready else b""


@contextmanager
def in_qemu(image, machine="netduinoplus2", uart=1):
    """Boot a firmware.bin, and yield a Link to its console."""
    command = ["qemu-system-arm", "-M", machine, "-display", "none", "-monitor", "none", "-kernel", image]
    command += ["-serial", "null"] * uart + ["-serial", "stdio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Console(process)
        finally:
            process.kill()

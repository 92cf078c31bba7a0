"""A mock of a development board on a pty. Behind it are the virtual chip's loader and the emulator."""

import contextlib
import os
import random
import select
import threading
import tty

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import bench
from build_rules.platforms.espressif.virtual_chip import Loader
from tests.firmware.workshop import BOARD, FLASH_SIZE

ESPTOOL_SYNC = b"\x07\x07\x12\x20" + b"\x55" * 32
# The ROM prints at 115,200 baud whatever the port is set to. At another rate it arrives as noise.
GARBLED_BANNER = random.Random(1).randbytes(300) + b"\0\0\x1b[2J\xfe"


def unharmed(data):
    return data


class MockBoard:
    """`to_board` and `to_host` may tamper with the bytes on their way. `registers` alter the chip."""

    def __init__(self, flash=b"", *, flash_size=FLASH_SIZE, registers=None, resets_on_open=False):
        self.flash = bytearray(flash.ljust(flash_size, b"\xff"))
        self.to_board = self.to_host = unharmed
        self.heard = b""
        self.downloads = 0
        self._registers = registers or {}
        self._resets_on_open = resets_on_open
        self._reset, self._running, self._closing = threading.Event(), threading.Event(), threading.Event()

    def __enter__(self):
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        self.port = os.ttyname(self._theirs)
        self._thread = threading.Thread(target=self._live)
        self._thread.start()
        self._running.wait()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        os.close(self._ours)
        os.close(self._theirs)

    def reset(self):
        """A pty has no RTS line, so tests call this in its place. What is sent during the reset is lost."""
        self._running.clear()
        self._reset.set()
        assert self._running.wait(120)

    def _send(self, data):
        os.write(self._ours, self.to_host(data))

    def _live(self):
        while not self._closing.is_set():
            with contextlib.ExitStack() as stack:
                self._reset.clear()
                try:
                    firmware = stack.enter_context(bench.boot(bytes(self.flash), BOARD))
                except EdgeError:
                    firmware = None
                self._send(GARBLED_BANNER)
                self._running.set()
                self._serve(firmware)

    def _serve(self, firmware):
        loader = None
        while not self._closing.is_set() and not self._reset.is_set():
            if select.select([self._ours], [], [], 0.001)[0]:
                data = os.read(self._ours, 65536)
                self.heard += data
                if self._resets_on_open:
                    self._resets_on_open = False
                    return
                if ESPTOOL_SYNC in data and not loader:
                    self.downloads += 1
                    loader = Loader(self.flash, self._send)
                    loader.registers |= self._registers
                if loader:
                    loader.receive(data)
                elif firmware:
                    firmware.write(self.to_board(data))
            if firmware and not loader and (data := firmware.read(0.001)):
                self._send(data)

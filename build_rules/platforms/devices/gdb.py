"""A client for the part of GDB's remote protocol that is needed to control QEMU."""

import re
import select
import socket
import struct
from enum import IntEnum

_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_WATCH_ADDRESS = re.compile(r"watch:([0-9a-f]+)")
_BYTES_PER_PACKET = 2000  # In hexadecimal, that is just under QEMU's limit of 4,096 characters.
_ANSWER_SECONDS = 60


class Access(IntEnum):
    WRITE = 2
    READ = 3


class Debugger:
    """Each method raises EOFError if the emulator has exited. Memory is accessible only while the CPU is stopped."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._received = b""

    def fileno(self) -> int:
        return self._connection.fileno()

    def write(self, address: int, data: bytes) -> None:
        for start in range(0, len(data), _BYTES_PER_PACKET):
            chunk = data[start : start + _BYTES_PER_PACKET]
            self._expect_ok(f"M{address + start:x},{len(chunk):x}:{chunk.hex()}")

    def set_word(self, address: int, value: int) -> None:
        self.write(address, value.to_bytes(4, "little"))

    def words(self, address: int, count: int) -> list[int]:
        """Read at most 512 words."""
        return list(struct.unpack(f"<{count}I", bytes.fromhex(self._ask(f"m{address:x},{4 * count:x}"))))

    def word(self, address: int) -> int:
        return self.words(address, 1)[0]

    def registers(self) -> bytes:
        return bytes.fromhex(self._ask("g"))

    def set_registers(self, data: bytes) -> None:
        self._expect_ok(f"G{data.hex()}")

    def register(self, number: int) -> int:
        """Read one register of a 32-bit CPU."""
        return int.from_bytes(self.registers()[4 * number :][:4], "little")

    def watch(self, access: Access, address: int, size: int = 4) -> None:
        """Stop the CPU just before it makes this access."""
        self._expect_ok(f"Z{access:d},{address:x},{size:x}")

    def unwatch(self, access: Access, address: int, size: int = 4) -> None:
        self._expect_ok(f"z{access:d},{address:x},{size:x}")

    def step_over(self, access: Access, address: int, size: int = 4) -> None:
        """Let the CPU make the access at which it has stopped."""
        self.unwatch(access, address, size)
        self._ask("s")
        self.watch(access, address, size)

    def resume(self) -> None:
        self._send("c")

    def wait(self, timeout: float) -> int | None:
        """Wait for the CPU to stop at a watchpoint, and return that range's first address. Return None on a timeout."""
        if (packet := self._receive(timeout)) is None:
            return None
        if stop := _WATCH_ADDRESS.search(packet):
            return int(stop[1], 16)
        raise EOFError(f"the emulated CPU stopped with {packet}")

    def _expect_ok(self, command: str) -> None:
        if (answer := self._ask(command)) != "OK":
            raise EOFError(f"the emulator answered {answer} to {command[:24]}")

    def _ask(self, command: str) -> str:
        self._send(command)
        if (answer := self._receive(_ANSWER_SECONDS)) is None:
            raise EOFError("the emulator does not answer")
        return answer

    def _send(self, command: str) -> None:
        data = command.encode()
        try:
            # The "+" acknowledges the previous answer. Sent any earlier, it could stop a running CPU.
            self._connection.sendall(b"+$%s#%02x" % (data, sum(data) & 0xFF))
        except OSError as error:
            raise EOFError("the emulator has stopped") from error

    def _receive(self, timeout: float) -> str | None:
        while not (packet := _PACKET.search(self._received)):
            if not select.select([self._connection], [], [], max(timeout, 0))[0]:
                return None
            try:
                data = self._connection.recv(65536)
            except ConnectionError:
                data = b""
            if not data:
                raise EOFError("the emulator has stopped")
            self._received += data
        self._received = self._received[packet.end() :]
        return packet[1].decode()

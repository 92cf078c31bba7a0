"""A virtual chip's serial port: a loopback socket that leads to a model of the chip's ROM loader."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

_END = b"\xc0"


class Loader(Protocol):
    def receive(self, data: bytes) -> None: ...


# Makes a loader from the flash contents and a function that sends bytes to the host.
MakeLoader = Callable[[bytearray, Callable[[bytes], object]], Loader]


def slip(packet: bytes) -> bytes:
    """Frame a packet with SLIP (RFC 1055), as both chip families' loaders do."""
    return _END + packet.replace(b"\xdb", b"\xdb\xdd").replace(_END, b"\xdb\xdc") + _END


class Slip:
    """Extracts SLIP packets from a byte stream."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[bytes]:
        *packets, self._unfinished = (self._unfinished + data).split(_END)
        return [packet.replace(b"\xdb\xdc", _END).replace(b"\xdb\xdd", b"\xdb") for packet in packets if packet]


@contextmanager
def serve(make_loader: MakeLoader, flash: bytearray) -> Iterator[str]:
    """Run a virtual chip with this flash, and yield its port as a pyserial URL."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        closing = threading.Event()
        thread = threading.Thread(target=_accept, args=(server, make_loader, flash, closing), daemon=True)
        thread.start()
        try:
            yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        finally:
            closing.set()
            socket.create_connection(server.getsockname()).close()  # Wakes the thread.
            thread.join()


def _accept(server: socket.socket, make_loader: MakeLoader, flash: bytearray, closing: threading.Event) -> None:
    while not closing.is_set():
        with suppress(ConnectionError), server.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            loader = make_loader(flash, connection.sendall)
            while data := connection.recv(65536):
                loader.receive(data)

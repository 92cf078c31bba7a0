"""UART0 and USB-Serial-JTAG, as the ESP32-C3 and the ESP32-S3 have them: ESP-IDF 5.5.1, soc/CHIP/register/soc/."""

from collections import deque

UART_FIFO, UART_STATUS = 0x60000000, 0x6000001C
_USB_SEND, _USB_HAS_ROOM, _USB_HAS_DATA, _USB_PACKET = 1 << 0, 1 << 1, 1 << 2, 64
# A firmware that polls the UART's status this many times, with no byte sent or received, is waiting for input.
_IDLE_POLLS = 8


class Consoles:
    """The host is connected to USB-Serial-JTAG if `usb`, and otherwise to the UART, which is never busy sending."""

    def __init__(self, usb_base: int, *, usb: bool) -> None:
        self.incoming: deque[int] = deque()
        self.outgoing = bytearray()
        self.usb_fifo, self.usb_state = usb_base, usb_base + 4
        self.registers = (UART_FIFO, UART_STATUS, self.usb_fifo, self.usb_state)
        self.has_uncollected_packet = False  # The firmware has sent one, and no host is on USB.
        self._usb = usb
        self._packet = bytearray()
        self._held = bytearray()  # The bytes that the host's USB driver has not yet passed on.
        self._polls = 0

    @property
    def polls_for_input(self) -> bool:
        return self._polls >= _IDLE_POLLS

    def load(self, address: int) -> int:
        if address == UART_STATUS:
            self._polls = 0 if self.incoming else self._polls + 1
            return 0 if self._usb else min(len(self.incoming), 127)
        if address == self.usb_state:
            return (
                0 if self.has_uncollected_packet else _USB_HAS_ROOM | _USB_HAS_DATA * bool(self._usb and self.incoming)
            )
        self._polls = 0
        is_connected = address == (self.usb_fifo if self._usb else UART_FIFO)
        return self.incoming.popleft() if is_connected and self.incoming else 0

    def store(self, address: int, value: int) -> None:
        if address == UART_FIFO:
            self._polls = 0
            if not self._usb:
                self.outgoing.append(value & 0xFF)
        elif address == self.usb_fifo:
            self._packet.append(value & 0xFF)
            if len(self._packet) == _USB_PACKET:
                self._send_packet()
        elif address == self.usb_state and value & _USB_SEND:
            self._send_packet()

    def _send_packet(self) -> None:
        """The host holds back a full packet until a shorter one follows: see usb_serial_jtag_ll_txfifo_flush."""
        self.has_uncollected_packet = not self._usb
        self._held += self._packet
        if self._usb and len(self._packet) < _USB_PACKET:
            self.outgoing += self._held
            self._held.clear()
        self._packet.clear()

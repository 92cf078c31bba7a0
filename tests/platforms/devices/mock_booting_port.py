"""A pyserial URL handler: a mock of a chip that boots from flash whatever is done to its reset lines."""

import errno

from serial.urlhandler import protocol_loop

BOOT_LOG = b"rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\r\n"


class Serial(protocol_loop.Serial):
    def from_url(self, url):
        pass

    def fileno(self):
        raise OSError(errno.ENOTTY, "there are no modem lines")

    def write(self, data):
        return len(data)

    def reset_output_buffer(self):
        pass

    @property
    def in_waiting(self):
        return len(BOOT_LOG)

    def read(self, size=1):
        return BOOT_LOG[:size]

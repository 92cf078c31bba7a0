"""Runs kflash's own command, but accepts pyserial URLs as ports. This file is run as a script, and never imported."""

import kflash
import serial

if __name__ == "__main__":
    open_device = serial.Serial

    def open_port(port: str, **settings: object) -> object:
        return serial.serial_for_url(port, **settings) if "://" in port else open_device(port, **settings)  # type: ignore[arg-type]

    vars(serial)["Serial"] = open_port
    kflash.main()

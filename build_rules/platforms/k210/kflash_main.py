"""kflash's own command, with pyserial's URLs as ports too. It is run by its path, and never imported."""

import kflash
import serial

if __name__ == "__main__":
    open_device = serial.Serial

    def open_port(port: str, **settings: object) -> object:
        return serial.serial_for_url(port, **settings) if "://" in port else open_device(port, **settings)  # type: ignore[arg-type]

    vars(serial)["Serial"] = open_port
    kflash.main()

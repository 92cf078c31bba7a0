"""The code that all chip families share for flashing: serial ports, the serial protocol and emulator plumbing."""

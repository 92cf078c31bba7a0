"""Chips whose own bootloader is a USB drive that takes a UF2 file, such as the RP2040."""

"""Espressif's chips: flashing with esptool, models of their ROMs, and their emulators."""

"""Espressif's flasher and ROMs, and the ESP32 in an emulator."""

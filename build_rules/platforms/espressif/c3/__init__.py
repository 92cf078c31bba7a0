"""The ESP32-C3 in an emulator that needs no system package."""

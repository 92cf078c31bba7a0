"""Flashers, the serial protocol, emulators and virtual chips."""

"""Arm Cortex-M chips: their image, the debug probe's drive that flashes it, and emulators that pip installs."""

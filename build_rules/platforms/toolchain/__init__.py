"""Compiles and links firmware for microcontrollers. The Linux and SDK builds reuse some parts."""

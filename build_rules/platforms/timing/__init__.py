"""Estimates the time that firmware takes on a chip, from the instructions that it executes in the emulator.

To add a chip, describe it in processors.py, and name that record in its `Emulator` in platforms/catalog.py. A new
instruction set also needs a table of encodings, like riscv.py.
"""

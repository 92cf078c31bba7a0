"""Arm's MPS3 board with the FPGA image AN547, which is a Corstone-300."""

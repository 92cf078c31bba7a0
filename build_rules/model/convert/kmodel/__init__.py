"""Reads and runs a kmodel, for `convert.kmodel_file` and for the backends that make one or turn it into C.

    container.py   the file to modules, functions and sections
    bytecode.py    the CPU module's stack machine to a list of instructions
    kpu_layer.py   the registers that describe one layer to the KPU
    simulator.py   nncase's simulator as a reference interpreter

Paths in comments are those of github.com/kendryte/nncase at v1.9.0.
"""

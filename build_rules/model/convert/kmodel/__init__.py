"""Reads and runs a kmodel, for `convert.kmodel_file` and for the backends that make one or turn it into C.

    container.py   the file to modules, functions and sections
    bytecode.py    the CPU module's stack machine to a list of instructions
    simulator.py   nncase's simulator as a reference interpreter

Sources are named as in nncase 1.9.0.
"""

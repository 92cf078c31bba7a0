"""Translates a kmodel to C that needs neither nncase's runtime nor the SDK.

    cpu/           turns a CPU instruction into loops, with operands.py and loops.py
    kpu.py         turns a function of the KPU's module into calls of the driver
    memory.py      gives every tensor an address
    program.py     collects all the layers, in execution order

`model.convert.kmodel` reads the file, and `codegen.generate` renders the program with `templates/`.
Paths in comments are those of github.com/kendryte/nncase at v1.9.0.
"""

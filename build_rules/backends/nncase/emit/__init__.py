"""A kmodel as C that needs neither nncase's runtime nor the SDK.

    cpu/           an instruction to loops, by way of operands.py and loops.py
    kpu.py         a function of the KPU's module to calls of the driver
    memory.py      a place for every tensor
    program.py     all of those, in order

`convert.kmodel` reads the file, and `codegen.generate` renders the program with `templates/`.
Sources are named as in nncase 1.9.0.
"""

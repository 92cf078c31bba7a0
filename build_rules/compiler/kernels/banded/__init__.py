"""Convolutions and dense layers for microcontrollers: TVM's loops around micro-kernels.

A band of the input is staged in scratch space, with its padding, in the form that the multiplier wants. Each filter is
then read once, and runs over the whole band. Its sums are finished and stored before the next filter starts.

    bands.py     how an image divides into bands, and when the output may overwrite it
    engine.py    what a micro-kernel's Python side provides
    mac16.py     integer micro-kernels for Xtensa; `xtensa.py` lists their instructions
    tiles.py     integer micro-kernels for 32 registers, and the float one
    staging.py   the copy of a band
    finish.py    from sums to outputs
    choice.py    the candidate schedules, and their estimated cost
    kernel.py    the loops; `nest.py` builds them

The C of each micro-kernel is in c/templates/micro/.
"""

"""Convolutions and dense layers for instruction sets that have micro-kernels.

A band is a few rows of the input. The kernel first "stages" it: it copies the band to scratch space, with its padding,
in the type that the micro-kernel multiplies. Each filter is then read once, and applied to the whole band. Its sums are
then "finished": rescaled, clamped and stored as outputs. A tap is one weight of a filter.

    choice.py        the candidate schedules, and their estimated cost
    bands.py         how an image divides into bands, and when the output may overwrite the input
    kernel.py        the kernel's loops, with staging.py before the micro-kernel and finish.py after it
    micro_kernel.py  the class that each micro-kernel extends; floats.py is the portable float one
    vector.py        its subclass for vector units, which finishes its own sums
"""

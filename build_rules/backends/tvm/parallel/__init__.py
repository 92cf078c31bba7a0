"""Float kernels for processors with vectors and many threads. llvm/, vm/ and opencl/ share them.

machine.py      what a schedule needs to know of a CPU or a GPU, and how a loop is divided among its threads
layout.py       which images are stored with their channels last
convolution.py  convolutions and dense layers
tiles.py        their schedules' keys, parameters and defaults
tuning.py       the kernels and candidates that the tuner searches
imported.py     a schedule for every other layer
exponential.py  e^x in a form that can be vectorised
plan.py         a Graph to calls of scheduled kernels
lower.py        a kernel to loops over pointers
storage.py      a plan's buffers and constants
models.py       the part of `codegen:T` that is the same for all three
"""

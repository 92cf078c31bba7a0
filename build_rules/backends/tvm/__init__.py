"""The ahead-of-time backend on TVM.

    graph.py     a model as layers, whatever its format
    models.py    each model of a target, read and handed to an emitter
    frontends/   a model file to a Graph of layers
    kernels/     a layer to a tensor expression and its schedule
    state.py     which reads of state need no copy
    fusion.py    which layers share a kernel
    schedules.py the kernels that can be tuned, and their candidates
    crowding.py  which layers decide the arena's size
    lower.py     a scheduled kernel to plain loops
    program.py   a Graph to lowered kernels, and the calls of them
    arena.py     a place in RAM for every tensor
    describe.py  the layers and the arena, for P.json
    c/           all of that as C
    integers.py  TFLite Micro's fixed-point arithmetic, for tables

`codegen.generate` drives them. For Linux, `llvm/`, `vm/` and `opencl/` emit the float kernels of `parallel/`.
"""

"""The `codegen:T` actions of the backends that compile with TVM. build_rules/compiler/ does most of their work.

codegen.py  backend `tvm` on a microcontroller: C
fit.py      the steps that fit that C to the RAM, with plans.py; memory.py and remedies.py advise if it does not fit
llvm/       backend `tvm` on Linux: an object file for a float model, and C for a quantised one
vm/         backend `tvm-vm`: a library for TVM's Relax virtual machine
opencl/     backend `tvm-opencl`: OpenCL C for a Mali GPU
parallel/   the float kernels that those three Linux backends share
"""

"""Backend `tvm` on Linux: the kernels as one LLVM object, called from C, with no runtime."""

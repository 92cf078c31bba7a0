"""Backend `tvm-opencl`: kernels in OpenCL C for a Mali GPU, and the tables from which plain C launches them."""

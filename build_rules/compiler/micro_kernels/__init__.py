"""One folder for each instruction set that has micro-kernels, with their Python side and their C templates."""

"""Compiles a model file to C, ahead of time. backends/tvm/codegen.py calls these parts in this order:

frontends/      read a .tflite or .onnx file into a Graph (graph/)
passes/         rewrite the Graph, for example by fusing layers; table.py lists them
kernels/        build the loops of each layer with TVM; table.py lists the operators and their dtypes
micro_kernels/  the inner loops for each instruction set; isa.py lists those
plan/           choose the schedules, and give every tensor its address
c/              print the result as C
"""

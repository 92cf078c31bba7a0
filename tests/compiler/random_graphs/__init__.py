"""Random whole graphs, compiled for each instruction set and compared with TFLite Micro and onnxruntime.

README.md says how to run them, and how to add an operator.
"""

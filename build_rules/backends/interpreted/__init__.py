"""Code that the backends `litert` and `onnxruntime` share. With both, a library interprets the model on the board."""

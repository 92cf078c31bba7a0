"""The operators of the domain ai.onnx.ml, which skl2onnx and onnxmltools write, in terms of standard ones.

ONNX leaves their ties and their cases of two classes open. These follow onnxruntime/core/providers/cpu/ml/.
"""

DOMAIN = "ai.onnx.ml"

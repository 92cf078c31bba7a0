"""The ONNX form of a network, which also serves PyTorch and MXNet. It is written as a QDQ model."""

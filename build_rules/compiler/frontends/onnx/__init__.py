"""Translates an ONNX model to a graph."""

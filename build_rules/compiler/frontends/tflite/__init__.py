"""Translates a TFLite model to a graph."""

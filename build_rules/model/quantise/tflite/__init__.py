"""Quantises a float TFLite file."""

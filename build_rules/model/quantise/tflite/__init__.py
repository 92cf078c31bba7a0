"""Quantises a float TFLite file.

`network.py` shows the model to the recipe, and `writer.py` writes the result. A model that `graph.py` cannot describe,
such as one with loops or state, goes to `by_tensorflow.py` instead.
"""

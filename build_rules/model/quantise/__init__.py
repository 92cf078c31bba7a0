"""Quantises a float model so that it keeps its accuracy. `recipe.py` has the entry point."""

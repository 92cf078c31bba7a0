"""Reads the user's samples, and applies the preprocessing of `[input]` to them."""

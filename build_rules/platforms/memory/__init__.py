"""Measures how much of each memory region a linked firmware uses, and advises when it does not fit."""

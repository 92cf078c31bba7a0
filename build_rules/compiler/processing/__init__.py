"""Writes the C that comes before and after a model: from sound, rows or a frame to its input, and on to a decision.

It calls only P_input, P_output, P_run and P_reset, so it serves every backend. model/samples/ does the same in NumPy.
"""

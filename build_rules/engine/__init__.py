"""The build engine: decides which steps are current, runs the others and stores their results.

It knows nothing of models or boards.
"""

"""Boards that run Linux: link a program, check it, bundle it, run it, and copy it to the board."""

"""Prints a program as C."""

"""Turns a Project into steps, with a file for each stage. A rule only declares steps, and imports nothing heavy."""

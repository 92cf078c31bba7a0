"""A model before it is compiled: its conversion, its samples, its reference answers and its C interface.

The frameworks' own interpreters load this package, so this file must import nothing.
"""

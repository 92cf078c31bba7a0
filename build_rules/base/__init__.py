"""Errors, limits and the records that all packages share.

The frameworks' own interpreters load this package, so this file must import nothing.
"""

"""Releases that anyone can rebuild and check, and the lock on the tools that make them."""

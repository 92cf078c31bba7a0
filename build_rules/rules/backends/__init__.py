"""The steps of each backend."""

"""The `Rule` of each backend in project/backends.py."""

"""Reads and validates a project's TOML files. `load.load_project` is the entry point."""

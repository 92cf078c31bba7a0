"""A target's models as a C library for other build systems."""

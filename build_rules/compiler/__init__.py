"""Turns a model into kernels, a memory plan and C."""

"""A strict mock of Cambricon PyTorch, over the real torch."""

"""Model files to graphs, and the refusal of what cannot be compiled."""

"""What a linked firmware takes of each memory region, and what to do when it does not fit."""

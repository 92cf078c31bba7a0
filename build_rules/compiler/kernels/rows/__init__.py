"""Kernels that make a few rows of a layer's output at a time, for a chain.

A row is one position along a tensor's first axis that is longer than 1, so its bytes lie together. A "part" of a layer
is an ordinary layer on some of those rows.

    reach.py     the records that say which rows of its inputs a part reads
    parts.py     the parts of our own operators
    imported.py  the parts of the layers that TVM has defined, which formula.py reads
    chain.py     the order of a chain's parts, and its line buffers
    buffers.py   the kernels that only a chain has: for its line buffers, and for the totals of a final pool
"""

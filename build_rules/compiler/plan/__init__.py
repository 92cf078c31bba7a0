"""The schedule of each kernel, the order of the calls, and the address of each tensor."""

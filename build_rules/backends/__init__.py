"""The actions of `codegen:T`, with one sub-package for each backend. Every backend writes the same C interface."""

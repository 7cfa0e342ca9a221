"""Functions that cannot be compiled whole. CPython runs them, and hands nests to machine code."""

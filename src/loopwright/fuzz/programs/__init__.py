"""Whole programs, which go through `lw.jit` or `opt` and are held against CPython or C itself."""

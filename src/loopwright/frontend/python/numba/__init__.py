"""Code that was written for Numba: its options, its names, and the types that it computes in."""

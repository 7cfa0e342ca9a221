"""The checker: the only judge of whether a proposed program may replace another.

It decides, and raises the facts of `violations.py`. `explain/` puts those into words.
"""

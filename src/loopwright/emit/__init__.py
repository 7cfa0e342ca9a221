"""Prints lowered code as C."""

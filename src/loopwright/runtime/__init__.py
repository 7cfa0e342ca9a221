"""Builds the C, and calls it from Python."""

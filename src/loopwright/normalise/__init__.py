"""Structured code, from either language, becomes a program that can be scheduled."""

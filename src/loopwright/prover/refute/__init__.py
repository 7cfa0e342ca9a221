"""Runs both functions, as the C compiler builds them. Only what a run shows is a difference."""

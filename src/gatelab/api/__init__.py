"""Runs and sweeps with their diagnosis and figures, for Python and for the commands."""

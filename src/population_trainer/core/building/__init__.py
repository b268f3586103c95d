"""Builds each network from its seed and its values, and finds the initial weights of many at once."""

"""Hydra configs as plain data, and the objects that they name."""

"""Hydra configs, the folders of runs, sweeps, and loggers."""

"""Threads, processes, signals, the terminal, and files that are never left half written."""

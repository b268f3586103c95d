"""Readers for truth tables in files: delimited text and PLA."""

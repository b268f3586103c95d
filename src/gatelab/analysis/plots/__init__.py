"""Figures, animations and the report page. catalogue.py says which are drawn for what."""

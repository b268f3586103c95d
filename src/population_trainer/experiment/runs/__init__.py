"""A run's folder: its provenance, its tables and curves, and opening or resuming its checkpoint."""

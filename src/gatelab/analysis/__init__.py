"""What a trained gate network shows: its diagnosis, the textbook's claims, figures and the report."""

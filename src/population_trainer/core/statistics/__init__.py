"""The table with a row for each network, and the statistics over it. None of it imports torch."""

"""What every other layer builds on: a population, how its networks and data are made, and its file."""

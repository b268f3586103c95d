"""What is learned: each task gives one kind of truth table."""

"""What is learned: each task gives a table of inputs and outputs."""

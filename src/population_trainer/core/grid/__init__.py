"""The values that differ between the networks of one fit, and what stands for them in a user's code."""

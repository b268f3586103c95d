"""Runs a trace, compiled or with vmap, while Lightning repeats some updates to log and to check them."""

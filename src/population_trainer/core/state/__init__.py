"""The Python state around a module: seeing it change, undoing the change, and saving it."""

"""A fit's data: sampler.py says what the fast engines need, and loaders.py gets it from DataLoaders."""

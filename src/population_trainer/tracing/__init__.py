"""Records what a module does in a step as a graph, and refuses what a graph would not hold."""

"""`PopulationTrainer`, and the engines that it chooses between."""

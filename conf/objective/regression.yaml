# Squared error on a continuous target.
_target_: gatelab.objectives.Regression
reduction: mean
tolerance: 0.1 # a point this close counts as right; a dataset is judged by R² unless solved_accuracy is set

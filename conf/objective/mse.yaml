# Squared error of the raw output.
_target_: gatelab.objectives.MSE
reduction: mean

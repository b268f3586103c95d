# Squared error of a ReLU.
_target_: gatelab.objectives.ReluMSE
reduction: mean

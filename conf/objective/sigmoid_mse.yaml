# Squared error of a sigmoid.
_target_: gatelab.objectives.SigmoidMSE
reduction: mean

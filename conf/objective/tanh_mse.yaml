# Squared error of a tanh, on targets of -1 and 1.
_target_: gatelab.objectives.TanhMSE
reduction: mean

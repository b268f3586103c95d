# A sigmoid for each class, with binary cross-entropy.
_target_: gatelab.objectives.OneHotBCE
reduction: mean

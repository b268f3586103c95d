# A sigmoid with binary cross-entropy.
_target_: gatelab.objectives.SigmoidBCE
reduction: mean

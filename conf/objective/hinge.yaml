# Hinge loss on targets of -1 and 1.
_target_: gatelab.objectives.Hinge
reduction: mean

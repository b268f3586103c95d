# 1 if more than half of the inputs are 1, so a tie gives 0.
_target_: gatelab.tasks.families.Majority
bits: 3

# 1 if an odd number of inputs are 1.
_target_: gatelab.tasks.families.Parity
bits: 3

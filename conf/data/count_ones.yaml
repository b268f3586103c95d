# How many inputs are 1, as one of bits + 1 classes.
_target_: gatelab.tasks.families.CountOnes
bits: 3
